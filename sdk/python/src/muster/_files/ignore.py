"""Applies the ignore files of git and of Muster, by git's rules, which exempt tracked files."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .._text import read_up_to
from ..errors import InvalidJob
from .credentials import can_bring_back_credentials
from .git import GitIndex, global_exclude_file, repository_exclude_file
from .left_out import GLOBAL_EXCLUDES, REPOSITORY_EXCLUDES
from .paths import parents
from .patterns import Patterns

_GIT_IGNORE = ".gitignore"
_MUSTER_IGNORE = ".musterignore"
_BOTH = [_MUSTER_IGNORE, _GIT_IGNORE]
_MAX_FILE_BYTES = 1 << 20


class _IgnoreFile(NamedTuple):
    name: str  # A value of Workdir.left_out.
    patterns: Patterns
    folder: bytes  # Where its paths start: an absolute path that ends in a slash.


class IgnoreRules:
    """For the paths under `root`. Asked from the top down, and only where the folder is sent."""

    def __init__(self, root: Path) -> None:
        self.git = GitIndex(root)
        self._root = root
        self._prefix = _as_prefix(root)
        above: list[_IgnoreFile] = []
        for folder in reversed(_folders_above(root)):
            above = self._with_files_of(folder, above, [_GIT_IGNORE])
        # For each folder, the files that bear on its entries, the strongest first.
        self._by_folder = {b"": self._with_files_of(root, above, _BOTH)}
        self._wanted: dict[bytes, Patterns] = {}
        # Those that are entered only for their tracked files, with the file that ignores them.
        self._ignored_folders: dict[bytes, str] = {}

    def file_that_leaves_out(self, path: bytes, is_folder: bool) -> str:
        """The ignore file's path from the root; empty if the entry is sent."""
        inherited = self._ignored_folders.get(path.rpartition(b"/")[0])
        file = inherited or self._file_that_ignores(path, is_folder)
        if not file or file.endswith(_MUSTER_IGNORE) or not self.git.tracks(path):
            return file
        if is_folder:
            self._ignored_folders[path] = file
        return self._file_that_ignores(path, is_folder, only=_MUSTER_IGNORE)

    def brings_back_credentials(self, path: bytes, is_folder: bool) -> bool:
        """Whether a .musterignore file asks for this key, or this folder of them."""
        for folder in [*parents(path), b""] if path else []:
            if folder not in self._wanted:
                file = self._root / os.fsdecode(folder) / _MUSTER_IGNORE
                self._wanted[folder] = _read(file, can_bring_back_credentials)
            if self._wanted[folder].ignore(path[len(folder) :].lstrip(b"/"), is_folder) is not None:
                return True
        return False

    def _file_that_ignores(self, path: bytes, is_folder: bool, only: str = "") -> str:
        folder = path.rpartition(b"/")[0]
        if folder not in self._by_folder:
            outer = self._by_folder[folder.rpartition(b"/")[0]]
            location = self._root / os.fsdecode(folder)
            self._by_folder[folder] = self._with_files_of(location, outer, _BOTH)
        for name, patterns, start in self._by_folder[folder]:
            verdict = patterns.ignore((self._prefix + path)[len(start) :], is_folder)
            if verdict is not None and name.endswith(only):
                return name if verdict else ""
        return ""

    def _with_files_of(
        self, folder: Path, outer: list[_IgnoreFile], names: list[str]
    ) -> list[_IgnoreFile]:
        relative = Path(os.path.relpath(folder, self._root))
        found = {(relative / name).as_posix(): _read(folder / name) for name in names}
        if os.path.exists(folder / ".git"):
            found[REPOSITORY_EXCLUDES] = _read(repository_exclude_file(folder))
            found[GLOBAL_EXCLUDES] = self._global_rules
        own = [_IgnoreFile(name, each, _as_prefix(folder)) for name, each in found.items() if each]
        # As in git, the files outside the working tree count only where no other has a say.
        excludes = (REPOSITORY_EXCLUDES, GLOBAL_EXCLUDES)
        return sorted(own + outer, key=lambda file: file.name in excludes)

    @cached_property
    def _global_rules(self) -> Patterns:
        return _read(global_exclude_file(self._root))


def _as_prefix(folder: Path) -> bytes:
    return os.fsencode(folder.as_posix()).rstrip(b"/") + b"/"


def _folders_above(root: Path) -> list[Path]:
    """Up to the root of the git repository, if there is one."""
    chain = [root, *root.parents]
    for index, folder in enumerate(chain):
        if os.path.lexists(folder / ".git"):
            return chain[1 : index + 1]
    return []


def _read(file: Path, counts: Callable[[bytes], bool] = bool) -> Patterns:
    if not os.path.isfile(file):
        return Patterns()
    # Going on without its rules would send what it is meant to keep here.
    return Patterns(read_up_to(_MAX_FILE_BYTES, file, InvalidJob), counts)
