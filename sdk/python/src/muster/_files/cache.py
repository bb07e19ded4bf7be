"""The notes under ~/.cache/muster, which the `muster` program keeps too."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from pathlib import Path

_KEPT_UNUSED_SECONDS = 90 * 86400


def notes_on(folder: str | Path, kind: str) -> Path | None:
    """None for a user without a home."""
    base = os.path.expanduser("~/.cache")
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    return Path(base, "muster", kind, name) if os.path.isabs(base) else None


def make_room_for(notes: Path) -> None:
    """Makes its folder, and removes the notes there that nothing has used for long."""
    notes.parent.mkdir(0o700, parents=True, exist_ok=True)
    for other in notes.parent.iterdir():
        with contextlib.suppress(OSError):  # Another run may have been quicker.
            if time.time() - other.stat().st_mtime > _KEPT_UNUSED_SECONDS:
                other.unlink()
