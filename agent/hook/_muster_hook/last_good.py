"""Keeps the checkpoint folder as it was before the steps stopped being finite.

A script that announces nothing overwrites its one checkpoint. If the attempt then ends in an
overflow, the agent puts these links in the folder's place.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from .training._job import checkpoint_dir
from .training._ranks import is_first_on_node


def _folder() -> Path:
    return Path(os.environ["MUSTER_EVENTS"]).with_name("last-good")


def keep() -> None:
    if not is_first_on_node() or "MUSTER_EVENTS" not in os.environ:
        return
    unfinished = _folder().with_suffix(".partial")
    with contextlib.suppress(OSError):
        # A folder of the user's own is not Muster's to set back.
        if _folder().parent.resolve() in checkpoint_dir().resolve().parents:
            shutil.copytree(checkpoint_dir(), unfinished, symlinks=True, copy_function=os.link)
            unfinished.rename(_folder())
    shutil.rmtree(unfinished, ignore_errors=True)


def release() -> None:
    if is_first_on_node() and "MUSTER_EVENTS" in os.environ:
        shutil.rmtree(_folder(), ignore_errors=True)


def spare(file: object) -> None:
    """Before a file is written anew: unlinked, it does not take its other name's content along."""
    if isinstance(file, (str, os.PathLike)) and "MUSTER_EVENTS" in os.environ:
        with contextlib.suppress(OSError, ValueError):
            path = Path(file).resolve()
            if path.samefile(_folder() / path.relative_to(checkpoint_dir().resolve())):
                path.unlink()
