"""What git knows of a workdir: the files that it tracks, and its ignore files outside the tree."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from .._text import printable
from .paths import parents

# Git sets these for its hooks, and they would lead to another repository.
_REPOSITORY_VARIABLES = ("GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_MAX_LIST_BYTES = 256 << 20


class _GitError(Exception):
    pass


def _run_git(folder: Path, *arguments: str) -> bytes:
    """What git prints for these arguments in `folder`."""
    git = shutil.which("git")
    if git is None:
        raise _GitError("git is not on the PATH")
    env = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    # A repository's own config could otherwise name a program to run.
    command = [git, "-C", str(folder), "-c", "core.fsmonitor=", *arguments]
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise _GitError(f"cannot start {printable(git)}: {error.strerror}") from None
    if done.returncode != 0:
        raise _GitError("git failed: " + printable(done.stderr[:1024].partition(b"\n")[0]))
    if len(done.stdout) > _MAX_LIST_BYTES:
        raise _GitError("git's list is past the limit of 256 MiB")
    return done.stdout


def repository_exclude_file(top: Path) -> Path:
    """Git is not asked: it may be missing, or refuse a repository of another account."""
    own = _follow(top / ".git", top / ".git", b"gitdir: ")
    return _follow(own, own / "commondir", b"") / "info/exclude"


def global_exclude_file(folder: Path) -> Path:
    """What core.excludesFile names in `folder`, or else git's default."""
    try:
        named = _run_git(folder, "config", "-z", "--path", "--get", "core.excludesFile")
    except _GitError:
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


class GitIndex:
    """The tracked paths under `root`. Git is run once for each repository that is asked about."""

    def __init__(self, root: Path) -> None:
        # Git's first failure. Nothing in that repository counts as tracked.
        self.problem = ""
        self._root = root
        self._visited: set[bytes] = set()
        self._paths: set[bytes] = set()

    def tracks(self, path: bytes) -> bool:
        """Whether it is a tracked file or submodule, or a folder with one."""
        for folder in [*parents(path), b""]:
            if folder in self._visited:
                break
            self._visited.add(folder)
            self._load(folder)
        return path in self._paths

    def _load(self, folder: bytes) -> None:
        location = self._root / os.fsdecode(folder)
        candidates = [location] if folder else [location, *location.parents]
        marker = next((c / ".git" for c in candidates if os.path.exists(c / ".git")), None)
        # In a worktree or a submodule, .git is a file that leads to the index.
        if marker and (os.path.isfile(marker) or os.path.exists(marker / "index")):
            for name in self._list(location):
                path = folder + b"/" + name if folder else name
                self._paths.update([path, *parents(path)])

    def _list(self, location: Path) -> list[bytes]:
        try:
            return _run_git(location, "ls-files", "-z").split(b"\0")[:-1]
        except _GitError as error:
            self.problem = self.problem or str(error)
            return []
