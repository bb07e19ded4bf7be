"""Applies the ignore files of git and of Muster, by git's rules, which exempt tracked files."""

from __future__ import annotations

import codecs
import os
import posixpath
import re
import string
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .._text import printable
from ..errors import InvalidJob
from .credentials import can_bring_back_credentials
from .git_excludes import global_exclude_file, repository_exclude_file
from .git_index import GitIndex
from .left_out import GLOBAL_EXCLUDES, REPOSITORY_EXCLUDES
from .paths import parents

_GIT_IGNORE = ".gitignore"
_MUSTER_IGNORE = ".musterignore"
_MAX_FILE_BYTES = 1 << 20
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, [*range(32), 127])),
    b"digit": string.digits,
    b"graph": "".join(map(chr, range(33, 127))),
    b"lower": string.ascii_lowercase,
    b"print": "".join(map(chr, range(32, 127))),
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}


class _Rule(NamedTuple):
    pattern: re.Pattern[bytes]
    is_negated: bool
    is_for_folders: bool
    is_anchored: bool


class IgnoreRules:
    """For the paths under `root`. Asked only about those whose folder is sent."""

    def __init__(self, root: Path) -> None:
        self.git = GitIndex(root)
        self._root = root
        self._by_folder: dict[bytes, list[tuple[str, list[_Rule]]]] = {}
        self._above = [
            (os.fsencode(root.relative_to(folder).as_posix()) + b"/", _read(folder / _GIT_IGNORE))
            for folder in _folders_above(root)
        ]
        self._excludes: dict[bytes, list[tuple[str, list[_Rule]]]] = {}
        self._top_excludes = [
            rules for top in _folders_above(root)[-1:] for rules in self._read_excludes(top)
        ]
        self._wanted: dict[bytes, list[_Rule]] = {}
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
            if _judge(self._wanted[folder], _within(path, folder), is_folder) is not None:
                return True
        return False

    def _file_that_ignores(self, path: bytes, is_folder: bool, only: str = "") -> str:
        # The innermost file that has a say decides.
        for file, rules, relative in self._bearing_on(path):
            if file.endswith(only) and (verdict := _judge(rules, relative, is_folder)) is not None:
                return file if verdict else ""
        return ""

    def _bearing_on(self, path: bytes) -> Iterator[tuple[str, list[_Rule], bytes]]:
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

    def _files_in(self, folder: bytes) -> list[tuple[str, list[_Rule]]]:
        if folder not in self._by_folder:
            files = (posixpath.join(os.fsdecode(folder), n) for n in (_MUSTER_IGNORE, _GIT_IGNORE))
            self._by_folder[folder] = [
                (file, rules) for file in files if (rules := _read(self._root / file))
            ]
            self._excludes[folder] = self._read_excludes(self._root / os.fsdecode(folder))
        return self._by_folder[folder]

    def _read_excludes(self, folder: Path) -> list[tuple[str, list[_Rule]]]:
        if not os.path.exists(folder / ".git"):
            return []
        own = _read(repository_exclude_file(folder))
        files = [(REPOSITORY_EXCLUDES, own), (GLOBAL_EXCLUDES, self._global_rules)]
        return [(file, rules) for file, rules in files if rules]

    @cached_property
    def _global_rules(self) -> list[_Rule]:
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


def _judge(rules: list[_Rule], path: bytes, is_folder: bool) -> bool | None:
    name = path.rpartition(b"/")[2]
    for rule in reversed(rules):
        applies = is_folder or not rule.is_for_folders
        if applies and rule.pattern.fullmatch(path if rule.is_anchored else name):
            return not rule.is_negated
    return None


def _read(file: Path, counts: Callable[[bytes], bool] = bool) -> list[_Rule]:
    if not os.path.isfile(file):
        return []
    # Going on without its rules would send what it is meant to keep here.
    try:
        with file.open("rb") as opened:
            text = opened.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidJob(f"cannot read {printable(file)}: {error.strerror}") from None
    if len(text) > _MAX_FILE_BYTES:
        raise InvalidJob(f"{printable(file)} is larger than the limit of 1 MiB")
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16", "replace").encode()
    lines = text.removeprefix(codecs.BOM_UTF8).split(b"\n" if b"\n" in text else b"\r")
    trimmed = (_without_trailing_spaces(line.removesuffix(b"\r")) for line in lines)
    return [rule for line in filter(counts, trimmed) if (rule := _parse(line))]


def _without_trailing_spaces(line: bytes) -> bytes:
    trimmed = line.rstrip(b" ")
    escapes_space = (len(trimmed) - len(trimmed.rstrip(b"\\"))) % 2
    return line[: len(trimmed) + escapes_space]


def _parse(line: bytes) -> _Rule | None:
    if line.startswith(b"#"):
        return None
    is_negated, is_for_folders = line.startswith(b"!"), line.endswith(b"/")
    line = line.removeprefix(b"!").removesuffix(b"/")
    expression = _translate(line.removeprefix(b"/"))
    if not expression:
        return None
    return _Rule(re.compile(expression, re.DOTALL), is_negated, is_for_folders, b"/" in line)


def _translate(glob: bytes) -> bytes | None:
    """A regular expression, or None for a malformed pattern, which matches nothing."""
    # Each component, as the runs of single characters between its stars.
    components: list[list[bytes]] = [[b""]]
    position = 0
    while position < len(glob):
        char = glob[position : position + 1]
        position += 1
        if char == b"*":
            components[-1].append(b"")
        elif char == b"?":
            components[-1][-1] += b"[^/]"
        elif char == b"[":
            if (bracket := _read_bracket(glob, position)) is None:
                return None
            components[-1][-1] += bracket[0]
            position = bracket[1]
        else:
            if char == b"\\":
                char = glob[position : position + 1]
                position += 1
            if not char:
                return None
            if char == b"/":
                components.append([b""])
            else:
                components[-1][-1] += re.escape(char)
    return _join(components)


def _join(components: list[list[bytes]]) -> bytes:
    groups = 0

    # What lies between two wildcards is best taken at its first match. Saying so keeps a pattern
    # with many of them from backtracking for hours.
    def with_wildcards(runs: list[bytes], wildcard: bytes) -> bytes:
        nonlocal groups
        expression = runs[0]
        for run in runs[1:-1]:
            groups += 1
            expression += b"(?=(?P<g%d>%s?%s))(?P=g%d)" % (groups, wildcard, run, groups)
        return expression + wildcard + runs[-1] if len(runs) > 1 else expression

    stretches = [b""]
    for index, runs in enumerate(components, 1):
        is_last = index == len(components)
        if len(runs) > 2 and not any(runs):  # Two stars on their own.
            stretches.append(b"[^/]+" if is_last else b"")
        else:
            stretches[-1] += with_wildcards(runs, b"[^/]*") + (b"" if is_last else b"/")
    return with_wildcards(stretches, b"(?:[^/]+/)*")


def _read_bracket(glob: bytes, start: int) -> tuple[bytes, int] | None:
    """The set that starts after a `[`, and the position after its `]`."""
    is_negated = glob[start : start + 1] in (b"!", b"^")
    position = first = start + is_negated
    members: set[int] = set()
    previous: int | None = None
    while position == first or glob[position : position + 1] != b"]":
        rest = glob[position:]
        if named := re.match(rb"\[:([^\]]*):\]", rest):
            if named[1] not in _CLASSES:
                return None
            members.update(_CLASSES[named[1]].encode())
            previous, position = None, position + named.end()
        elif previous is not None and (upto := re.match(rb"-(\\.|[^\]\\])", rest, re.DOTALL)):
            members.update(range(previous, upto[1][-1] + 1))
            previous, position = None, position + upto.end()
        elif single := re.match(rb"\\.|[^\\]", rest, re.DOTALL):
            previous, position = single[0][-1], position + single.end()
            members.add(previous)
        else:
            return None
    listed = b"".join(b"\\x%02x" % member for member in sorted(members))
    return b"(?!/)[%s%s]" % (b"^" * is_negated, listed), position + 1
