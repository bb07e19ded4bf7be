"""Hands a framework's finished checkpoints to Muster, wherever the framework wrote them."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path

from . import _ranks
from ._job import announce_checkpoint, checkpoint_dir, under_checkpoint_dir

NOTE = "muster.json"
WRAPPED_FILE = "last.ckpt"


def _link(source: Path, target: Path) -> None:
    if source.is_dir():
        for entry in source.iterdir():
            _link(entry, target / entry.name)
    elif source.exists():  # On most nodes, a framework writes nothing.
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            os.link(source.resolve(), target)
        except FileExistsError:
            pass  # By another node, on shared storage.
        except OSError:
            shutil.copyfile(source, target)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _remove_older(folder: Path, step: int) -> None:
    """All but one: other nodes may still be freezing that."""
    steps = {path: path.stem[len("step-") :] for path in folder.glob("step-*")}
    older = sorted((int(n), path) for path, n in steps.items() if n.isdecimal() and int(n) < step)
    for _, path in older[:-1]:
        _remove(path)


class Keeper:
    """Announces the checkpoints of one training.

    Those that cannot be announced where they are get hard links in `folder`, under the checkpoint
    folder. A `note` is stored in each, which makes a folder of one that is a single file.
    """

    def __init__(self, folder: str = "muster", note: dict[str, object] | None = None) -> None:
        self.folder = folder
        self.note = note
        self.latest: str | None = None
        self._linked_step = -1

    def keep(self, path: Path, step: int, *, is_folder: bool) -> None:
        """Every rank calls it, once it has written its own part of `path`."""
        _ranks.wait_for_all()
        needs_folder = self.note is not None and not is_folder
        if needs_folder or under_checkpoint_dir(path) is None:
            if step == self._linked_step:
                return  # The best and the last, say, of the same step.
            self._linked_step = step
            name = f"step-{step}" if is_folder or needs_folder else f"step-{step}{path.suffix}"
            source, path = path, checkpoint_dir() / self.folder / name
            if _ranks.is_first_on_node():
                _link(source, path / WRAPPED_FILE if needs_folder else path)
            _ranks.wait_for_all()
            if _ranks.is_first_on_node():
                _remove_older(path.parent, step)
                if source.parent == path.parent:  # It was saved only for Muster.
                    _remove(source)
        self.latest = under_checkpoint_dir(path)
        if self.note is not None and _ranks.is_first():
            path.mkdir(parents=True, exist_ok=True)
            # Replaced and not rewritten, since an upload may be reading the old one.
            (path / NOTE).unlink(missing_ok=True)
            (path / NOTE).write_text(json.dumps(self.note))
        announce_checkpoint(path.absolute())
