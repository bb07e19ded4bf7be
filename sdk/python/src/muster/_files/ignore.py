"""Applies the ignore files of git and of Muster, by git's rules, which exempt tracked files."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from .._text import printable
from ..errors import InvalidJob
from .credentials import can_bring_back_credentials
from .git import GitIndex, global_exclude_file, repository_exclude_file
from .left_out import GLOBAL_EXCLUDES, REPOSITORY_EXCLUDES
from .paths import parents
from .patterns import Patterns

_GIT_IGNORE = ".gitignore"
_MUSTER_IGNORE = ".musterignore"
_MAX_FILE_BYTES = 1 << 20


class IgnoreRules:
    """For the paths under `root`. Asked only about those whose folder is sent."""

    def __init__(self, root: Path) -> None:
        self.git = GitIndex(root)
        self._root = root
        self._by_folder: dict[bytes, list[tuple[str, Patterns]]] = {}
        self._above = [
            (os.fsencode(root.relative_to(folder).as_posix()) + b"/", _read(folder / _GIT_IGNORE))
            for folder in _folders_above(root)
        ]
        self._excludes: dict[bytes, list[tuple[str, Patterns]]] = {}
        self._top_excludes = [
            rules for top in _folders_above(root)[-1:] for rules in self._read_excludes(top)
        ]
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
            if self._wanted[folder].ignore(_within(path, folder), is_folder) is not None:
                return True
        return False

    def _file_that_ignores(self, path: bytes, is_folder: bool, only: str = "") -> str:
        # The innermost file that has a say decides.
        for file, rules, relative in self._bearing_on(path):
            if file.endswith(only) and (verdict := rules.ignore(relative, is_folder)) is not None:
                return file if verdict else ""
        return ""

    def _bearing_on(self, path: bytes) -> Iterator[tuple[str, Patterns, bytes]]:
        folders = [*parents(path), b""]
        for folder in folders:
            for file, rules in self._files_in(folder):
                yield file, rules, _within(path, folder)
        for levels_up, (prefix, rules) in enumerate(self._above, 1):
            yield "../" * levels_up + _GIT_IGNORE, rules, prefix + path
        # As in git, the files outside the working tree count only where no other has a say.
        for folder in folders:
            for file, rules in self._excludes[folder]:
                yield file, rules, _within(path, folder)
        for file, rules in self._top_excludes:
            yield file, rules, self._above[-1][0] + path

    def _files_in(self, folder: bytes) -> list[tuple[str, Patterns]]:
        if folder not in self._by_folder:
            files = (posixpath.join(os.fsdecode(folder), n) for n in (_MUSTER_IGNORE, _GIT_IGNORE))
            self._by_folder[folder] = [
                (file, rules) for file in files if (rules := _read(self._root / file))
            ]
            self._excludes[folder] = self._read_excludes(self._root / os.fsdecode(folder))
        return self._by_folder[folder]

    def _read_excludes(self, folder: Path) -> list[tuple[str, Patterns]]:
        if not os.path.exists(folder / ".git"):
            return []
        own = _read(repository_exclude_file(folder))
        files = [(REPOSITORY_EXCLUDES, own), (GLOBAL_EXCLUDES, self._global_rules)]
        return [(file, rules) for file, rules in files if rules]

    @cached_property
    def _global_rules(self) -> Patterns:
        return _read(global_exclude_file(self._root))


def _within(path: bytes, folder: bytes) -> bytes:
    return path[len(folder) + 1 :] if folder else path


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
    try:
        with file.open("rb") as opened:
            text = opened.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidJob(f"cannot read {printable(file)}: {error.strerror}") from None
    if len(text) > _MAX_FILE_BYTES:
        raise InvalidJob(f"{printable(file)} is larger than the limit of 1 MiB")
    return Patterns(text, counts)
