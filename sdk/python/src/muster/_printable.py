"""Makes outside text safe to show, as common/text/printable.h does. It imports no gRPC."""

from __future__ import annotations

import os
import re

# C1 controls, line and paragraph separators, and what overrides or isolates the direction of text.
# The marks and joiners that right-to-left text and emoji need are harmless.
STEERING = r"\x80-\x9f\u2028-\u202e\u2066-\u206f"
_UNPRINTABLE = re.compile(rf"[\0-\x1f\x7f{STEERING}]")


def spelled_out(character: str) -> str:
    if ord(character) > 0xFF:
        return f"\\u{ord(character):04x}"
    return "".join(f"\\x{byte:02x}" for byte in character.encode())


def printable(text: str | bytes | os.PathLike[str]) -> str:
    """Escapes what would upset a terminal, and bytes that are not UTF-8."""
    raw = text if isinstance(text, bytes) else _encoded(os.fspath(text))
    decoded = raw.decode("utf-8", "backslashreplace")
    return _UNPRINTABLE.sub(lambda found: spelled_out(found[0]), decoded)


def _encoded(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # Half of a surrogate pair.
        return text.encode("utf-8", "backslashreplace")


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
