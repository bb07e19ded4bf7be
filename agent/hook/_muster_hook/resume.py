"""Decides which checkpoint a training resumes from, in a job that may train several times.

A training is known by its model's class, its output folder, and how many like it came before it in
the attempt. Each checkpoint has a note that names its training, and the latest checkpoints of the
other trainings. So the newest committed checkpoint tells all, even after the loss of a node.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import zlib
from pathlib import Path
from typing import Any

from .training import _ranks
from .training._events import say, warn
from .training._job import checkpoint_dir, resume_from, under_checkpoint_dir
from .training._keeper import NOTE, Keeper

# Timestamps and Lightning's version numbers differ from one attempt to the next.
_CHANGING = re.compile(r"\d[\d_:.T-]{4,}\d|(?<=version_)\d+")


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None


def _stable_name(folder: str) -> str:
    name = under_checkpoint_dir(folder)
    if name is None:
        name = os.path.relpath(folder)
        if name.startswith(".."):
            return "another folder"
    else:
        name = os.path.normpath(os.path.join("checkpoint_dir", name))
    return _CHANGING.sub("*", name)


class _History:
    """One rank's trainings in this attempt. In a file, since a command may run several scripts."""

    def __init__(self) -> None:
        rank = os.environ.get("LOCAL_RANK", "0")
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._file = Path(os.environ["MUSTER_EVENTS"]).with_name(f"trainings-{rank}-{restart}.json")
        stored = _read(self._file) or {"begun": [], "checkpoints": self._inherited()}
        self.begun: list[str] = stored["begun"]
        self.checkpoints: dict[str, str] = stored["checkpoints"]

    @staticmethod
    def _inherited() -> dict[str, str]:
        newest = resume_from()
        note = newest and _read(Path(newest, NOTE))
        if not newest or not note:
            return {}
        return {**note["others"], note["training"]: under_checkpoint_dir(newest)}

    def store(self) -> None:
        with contextlib.suppress(OSError):
            self._file.write_text(
                json.dumps({"begun": self.begun, "checkpoints": self.checkpoints})
            )


class Training:
    """One call of `train` or `fit`. Every rank makes one."""

    def __init__(self, model: object, folder: str) -> None:
        self._history = history = _History()
        kind = f"{type(model).__name__} in {_stable_name(folder)}"
        self._is_first = not history.begun
        self._name = (
            f"{kind}, number {sum(name.startswith(kind + ',') for name in history.begun) + 1}"
        )
        history.begun.append(self._name)
        history.store()
        others = {name: path for name, path in history.checkpoints.items() if name != self._name}
        self.keeper = Keeper(
            f"muster/{type(model).__name__}-{zlib.crc32(self._name.encode()):08x}",
            note={"training": self._name, "others": others},
        )

    def checkpoint(self, can_load: Any) -> Path | None:
        """Where to resume. `can_load` judges a checkpoint that the hook did not announce."""
        path = self._own_checkpoint()
        newest = resume_from()
        if newest and self._is_first and not self._history.checkpoints:
            path = Path(newest) if can_load(Path(newest)) else None
        # An earlier training in the same folder may have overwritten it, on one node only.
        if _ranks.on_any_rank(path is None):
            if newest and self._is_first:
                note = _read(Path(newest, NOTE)) or {"training": "another kind of script"}
                warn(
                    f"the training of {self._name} starts from the beginning, because the job's "
                    f"checkpoint belongs to {note['training']}"
                )
            return None
        if _ranks.is_first():
            say(f"resuming from {path and under_checkpoint_dir(path)}")
        return path

    def _own_checkpoint(self) -> Path | None:
        if self._name not in self._history.checkpoints:
            return None
        path = checkpoint_dir() / self._history.checkpoints[self._name]
        return path if (_read(path / NOTE) or {}).get("training") == self._name else None

    def end(self) -> None:
        if self.keeper.latest is not None:
            self._history.checkpoints[self._name] = self.keeper.latest
            self._history.store()
