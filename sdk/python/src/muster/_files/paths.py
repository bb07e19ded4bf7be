"""Checks that paths and links stay inside their folder. No I/O."""

from __future__ import annotations

import os
from collections.abc import Iterator

_MAX_PATH_BYTES = 4000


def is_safe_path(path: bytes) -> bool:
    """Relative, with no empty, "." or ".." component."""
    parts = path.split(b"/")
    return (
        len(path) <= _MAX_PATH_BYTES and b"\0" not in path and {b"", b".", b".."}.isdisjoint(parts)
    )


def is_safe_link(path: bytes, target: bytes) -> bool:
    """Whether a link at `path` stays inside the tree, whatever other links it passes."""
    if not target or target.startswith(b"/") or b"\0" in target:
        return False
    # Only a leading ".." can be counted: after a name, which may be a link, it could lead anywhere.
    levels_up = path.count(b"/")
    for part in target.split(b"/"):
        if part == b"..":
            levels_up -= 1
            if levels_up < 0:
                return False
        elif part not in (b"", b"."):
            levels_up = 0
    return True


def is_plain_here(path: bytes) -> bool:
    """Windows would read these characters as a separator or a drive."""
    return os.name != "nt" or (b"\\" not in path and b":" not in path)


def is_under(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder + b"/")


def parents(path: bytes) -> Iterator[bytes]:
    """Innermost first."""
    while path := path.rpartition(b"/")[0]:
        yield path
