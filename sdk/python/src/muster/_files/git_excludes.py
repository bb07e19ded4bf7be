"""Finds the ignore files that git keeps outside the working tree."""

from __future__ import annotations

import os
from pathlib import Path

from .git_index import GitError, run_git


def repository_exclude_file(top: Path) -> Path:
    """Git is not asked: it may be missing, or refuse a repository of another account."""
    own = _follow(top / ".git", top / ".git", b"gitdir: ")
    return _follow(own, own / "commondir", b"") / "info/exclude"


def global_exclude_file(folder: Path) -> Path:
    """What core.excludesFile names in `folder`, or else git's default."""
    try:
        named = run_git(folder, "config", "-z", "--path", "--get", "core.excludesFile")
    except GitError:
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return Path(config, "git/ignore")
    return folder / os.fsdecode(named.partition(b"\0")[0])


def _follow(folder: Path, file: Path, prefix: bytes) -> Path:
    """Where a file of one line leads, or else `folder`."""
    if not os.path.isfile(file):
        return folder
    try:
        with file.open("rb") as opened:
            return file.parent / os.fsdecode(opened.read(8 << 10).rstrip().removeprefix(prefix))
    except OSError:
        return folder
