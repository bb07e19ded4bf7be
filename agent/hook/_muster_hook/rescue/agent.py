"""What the ranks and their agent tell each other of a rescue. This does not need torch."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from ..training._events import emit


def tell(state: str, **facts: object) -> None:
    """As Event::Rescue in common/jobs/events.h."""
    emit({"rescue": {"state": state, **facts}})


def _beside_events(name: str) -> Path:
    return Path(os.environ["MUSTER_EVENTS"]).with_name(name)


def lost_rank_mark() -> Path:
    """It appears when the gang has lost a rank."""
    return _beside_events("lost-rank")


def claim() -> bool:
    """True for only one of a node's ranks."""
    try:
        _beside_events("rescue-claim").touch(exist_ok=False)
    except OSError:
        return False
    return True


def start_afresh() -> None:
    """For a node's first rank, as a training begins. A launcher may have restarted it."""
    for mark in (lost_rank_mark(), _beside_events("rescue-claim")):
        with contextlib.suppress(OSError):
            mark.unlink()
    tell("none")


class Listener:
    """For a launcher: what its ranks tell of a rescue from now on."""

    def __init__(self) -> None:
        self._events = Path(os.environ["MUSTER_EVENTS"])
        self._offset = self._events.stat().st_size if self._events.exists() else 0
        self._told: dict[str, str] = {}

    def read(self) -> dict[str, str]:
        """The text of each state that has been told."""
        with contextlib.suppress(OSError), self._events.open("rb") as events:
            events.seek(self._offset)
            for line in events:
                self._offset += len(line) if line.endswith(b"\n") else 0
                with contextlib.suppress(ValueError, KeyError):
                    if line.startswith(b'{"rescue":'):
                        self._take(json.loads(line)["rescue"])
        return self._told

    def _take(self, event: dict[str, str]) -> None:
        if event["state"] == "none":
            self._told.clear()
        else:
            self._told[event["state"]] = event.get("text", "")
