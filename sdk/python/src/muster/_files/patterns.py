"""The patterns of one ignore file, which pathspec matches.

Given lines as they are, pathspec would differ from git. It matches a path by its folders too, so
that `!src` brings back src/a.log. It strips tabs and other white space, stumbles over line ends in
names, and reads sets by the rules of `re`. So both patterns and paths are spelled in letters that
stand for bytes and mean nothing to it, and end in a mark that only a whole path has.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

from pathspec import PathSpec, RegexPattern
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from .._text import decode

_FILE_MARK, _FOLDER_MARK = "\u0200", "\u0201"
_LETTERS = ["/" if byte == ord("/") else chr(0x100 + byte) for byte in range(256)]
_SET_ITEM = re.compile(rb"\[:([^\]]*):\]|\\?(.)(?:-(?!\])\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": [b"09", b"AZ", b"az"],
    b"alpha": [b"AZ", b"az"],
    b"blank": [b"\t", b" "],
    b"cntrl": [b"\0\x1f", b"\x7f"],
    b"digit": [b"09"],
    b"graph": [b"!~"],
    b"lower": [b"az"],
    b"print": [b" ~"],
    b"punct": [b"!/", b":@", b"[`", b"{~"],
    b"space": [b"\t\n", b"\r", b" "],
    b"upper": [b"AZ"],
    b"xdigit": [b"09", b"AF", b"af"],
}


class Patterns:
    """From a file's content, or only from the lines that `counts` accepts."""

    def __init__(self, content: bytes = b"", counts: Callable[[bytes], bool] = bool) -> None:
        text = _as_utf8(content)
        self._has_stray_bytes = b"\xff" in text
        # Beside line feeds, a lone CR is part of a name: macOS has files named "Icon\r".
        lines = map(_trimmed, text.split(b"\n" if b"\n" in text else b"\r"))
        patterns = [_compile(line) for line in map(_respelled, filter(counts, lines)) if line]
        self._spec = PathSpec(patterns, backend="simple")

    def __bool__(self) -> bool:
        return len(self._spec) > 0

    def ignore(self, path: bytes, is_folder: bool) -> bool | None:
        """None if no pattern speaks of it. The folders above it are the caller's to ask about."""
        if self._has_stray_bytes:  # A name that is not UTF-8 is read as its line was.
            path = _as_utf8(b"/" + path)[1:]
        mark = _FOLDER_MARK if is_folder else _FILE_MARK
        return self._spec.check_file("".join([_LETTERS[byte] for byte in path]) + mark).include


def _as_utf8(data: bytes) -> bytes:
    """What is no character becomes the byte 0xFF, so that a `?` still matches it."""
    return decode(data).encode().replace("\ufffd".encode(), b"\xff")


def _trimmed(line: bytes) -> bytes:
    line = line.removesuffix(b"\r")
    bare = line.rstrip(b" ")
    escapes_space = (len(bare) - len(bare.rstrip(b"\\"))) % 2
    return line[: len(bare) + escapes_space]


def _respelled(line: bytes) -> str:
    """Empty for a comment, and for a malformed pattern, which matches nothing."""
    body = line.removeprefix(b"!").removesuffix(b"/")
    glob = _in_letters(body.removeprefix(b"/"))
    if not glob or line.startswith(b"#"):
        return ""
    names = ["**" if re.fullmatch(r"\*\*+", n) else re.sub(r"\*+", "*", n) for n in glob.split("/")]
    if names[-1] == "**":
        names.append("*")
    marks = _FOLDER_MARK + _FILE_MARK * (not line.endswith(b"/"))
    return "!" * line.startswith(b"!") + "/" * (b"/" in body) + "/".join(names) + f"[{marks}]"


def _in_letters(glob: bytes) -> str:
    """Empty if it is malformed."""
    spelled, position = "", 0
    while position < len(glob):
        byte, position = glob[position], position + 1
        if byte == ord("["):
            piece, position = _read_set(glob, position)
        elif byte == ord("\\"):
            piece, position = _LETTERS[glob[position]] if glob[position:] else "", position + 1
        else:
            piece = chr(byte) if byte in b"*?" else _LETTERS[byte]
        if not piece:
            return ""
        spelled += piece
    return spelled


def _read_set(glob: bytes, position: int) -> tuple[str, int]:
    """The set that starts after a `[`, or else nothing, and the position after its `]`."""
    is_negated = glob.startswith((b"!", b"^"), position)
    position += is_negated
    members = "!.-0" * is_negated  # That range holds the slash, which no set matches.
    while (item := _SET_ITEM.match(glob, position)) and (item[2] or item[1] in _CLASSES):
        for ends in [item[2] + (item[3] or b"")] if item[2] else _CLASSES[item[1]]:
            members += f"{chr(0x100 + ends[0])}-{chr(0x100 + max(ends))}"
        position = item.end()
        if glob.startswith(b"]", position):
            return f"[{members}]", position + 1
    return "", position


def _compile(line: str) -> RegexPattern:
    """What lies between two wildcards is best taken at its first match.

    pathspec's expressions do not say so, and with many wildcards would backtrack for hours.
    """
    expression, ignores = GitIgnoreSpecPattern.pattern_to_regex(line)
    groups = itertools.count()

    def first_match(part: str) -> str:
        name = f"first{next(groups)}"
        return f"(?=(?P<{name}>{part}))(?P={name})"

    star, one, stars = map(re.escape, ["[^/]*", "[^/]", "(?:/.+)?"])
    in_a_name, in_a_path = f"{star}((?:[^/]|{one})*?)(?={star})", f"{stars}(.*?)(?={stars})"
    expression = re.sub(in_a_name, lambda run: first_match(f"[^/]*?{run[1]}"), expression or "")
    expression = re.sub(in_a_path, lambda run: first_match(f"(?:/.+?)??{run[1]}(?=/)"), expression)
    return RegexPattern(re.compile(expression), ignores)
