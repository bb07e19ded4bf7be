"""Keeps the script's newest saves as they were before the steps stopped being finite.

A quick script may write over its one checkpoint before a snapshot has it. If the attempt then ends
in an overflow, the agent stores these links in those files' places.
"""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
import time
from pathlib import Path

_started = time.time() - 1
_saved_in: collections.deque[Path] = collections.deque(maxlen=2)
is_keeping = False  # What is saved meanwhile may be spoilt.


def _folder() -> Path:
    return Path(os.environ["MUSTER_EVENTS"]).with_name("last-good")


def _link_of(file: Path) -> Path:
    """A file outside the job's folder is not Muster's to set back, and raises ValueError."""
    return _folder() / file.relative_to(Path(os.environ["MUSTER_JOB_DIR"]).resolve())


def note_save(file: object) -> None:
    name = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    if isinstance(name, (str, os.PathLike)) and Path(name).resolve().parent not in _saved_in:
        _saved_in.append(Path(name).resolve().parent)


def keep() -> None:
    global is_keeping
    is_keeping = True
    for folder in _saved_in:
        with contextlib.suppress(OSError, KeyError, ValueError):
            _link_of(folder).mkdir(parents=True, exist_ok=True)
            for file in folder.iterdir():
                if (
                    file.is_file()
                    and file.stat().st_mtime > _started
                    and not _link_of(file).exists()
                ):
                    os.link(file, _link_of(file), follow_symlinks=False)


def release() -> None:
    global is_keeping
    is_keeping = False
    if _saved_in and "MUSTER_EVENTS" in os.environ:
        shutil.rmtree(_folder(), ignore_errors=True)


def spare(file: object) -> None:
    """Before a file is written anew: unlinked, it does not take its other name's content along."""
    if _saved_in and isinstance(file, (str, os.PathLike)):
        with contextlib.suppress(OSError, KeyError, ValueError):
            path = Path(file).resolve()
            if path.samefile(_link_of(path)):
                path.unlink()
