"""Reads files as text, and makes outside text safe to show. It imports no gRPC."""

from __future__ import annotations

import json
import os
import re
from typing import Union

_Text = Union[str, bytes, "os.PathLike[str]"]

# C1 controls, line and paragraph separators, and what overrides or isolates the direction of text.
# The marks and joiners that right-to-left text and emoji need are harmless.
STEERING = r"\x80-\x9f\u2028-\u202e\u2066-\u206f"
_UNPRINTABLE = re.compile(rf"[\0-\x1f\x7f{STEERING}]")


def decode(data: bytes) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, without its mark. Stray bytes become U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")


def read_up_to(limit: int, path: os.PathLike[str], refusal: type[Exception]) -> bytes:
    """A whole file. Raises `refusal` if it cannot be read or is larger."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise refusal(f"cannot read {printable(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise refusal(f"{printable(path)} is larger than the limit of {format_bytes(limit)}")
    return data


def is_utf8(text: str) -> bool:
    """Not so for an argument or a file's name that held other bytes."""
    return re.search(r"[\ud800-\udfff]", text) is None


def spelled_out(character: str) -> str:
    if ord(character) > 0xFF:
        return f"\\u{ord(character):04x}"
    return "".join(f"\\x{byte:02x}" for byte in character.encode())


def printable(text: _Text) -> str:
    """Escapes what would upset a terminal, and bytes that are not UTF-8."""
    raw = text if isinstance(text, bytes) else _encoded(os.fspath(text))
    escaped = raw.decode("utf-8", "backslashreplace")
    return _UNPRINTABLE.sub(lambda found: spelled_out(found[0]), escaped)


def _encoded(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # Half of a surrogate pair.
        return text.encode("utf-8", "backslashreplace")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def quoted(text: _Text) -> str:
    return f'"{printable(text)}"'


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def format_bytes(size: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while size >= 1024 and len(units) > 1:
        size /= 1024
        del units[0]
    return f"{size:.1f}".removesuffix(".0") + " " + units[0]
