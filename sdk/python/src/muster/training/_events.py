"""The job's events file."""

from __future__ import annotations

import contextlib
import json
import os
import sys


def in_job() -> bool:
    return bool(os.environ.get("MUSTER_EVENTS"))


def emit(event: dict[str, object]) -> None:
    """Never fails: a full disk is the training's to meet, in its own words."""
    if not in_job():
        return
    # One unbuffered write, so that the lines of several ranks do not mix.
    with contextlib.suppress(OSError), open(os.environ["MUSTER_EVENTS"], "ab", buffering=0) as file:
        file.write(json.dumps(event).encode() + b"\n")


_warned: set[str] = set()


def warn(text: str) -> None:
    """Shows the text in `muster run` and `muster status`."""
    if text not in _warned:
        _warned.add(text)
        emit({"warning": text})


def say(text: str) -> None:
    """Adds a line to this rank's output."""
    print(f"muster: {text}", file=sys.stderr, flush=True)
