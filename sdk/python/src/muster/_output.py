"""Merges the ranks' output into one stream, as the `muster` program does.

A lone rank's bytes pass unchanged. Several ranks get whole lines with their rank in front, and of a
line that redraws itself, as a progress bar does, only what it says last.
"""

from __future__ import annotations

import codecs
import math
import re
import time
from collections.abc import Iterable, Iterator

from . import api
from ._text import STEERING, spelled_out

_MAX_ROW_BYTES = 1 << 20
_MAX_ROWS = 16
_MOVE_UP = re.compile(rb"\033\[([0-9]{0,2})A")
_CUT_MOVE_UP = re.compile(rb"\033(\[[0-9]{0,2})?\Z")

_SEQUENCE = re.compile(
    r"""\033(?: \[(?P<parameters>[ -?]*)(?P<action>[@-~]?)
              | [\]PX^_k][^\a\033\r\n]*
              | [ -/]*[0-~]? )
        | [\0-\7\13\14\16-\37\177]""",
    re.VERBOSE,
)
_STEERING = re.compile(f"[{STEERING}]")
_LONGEST_HELD_SEQUENCE = 4096


class _TerminalFilter:
    """Keeps text, colours, moving and erasing; not, say, what sets the title or the clipboard."""

    def __init__(self, shares_screen: bool) -> None:
        self._actions = "mA" if shares_screen else "mABCDEFGHJKdfsu"
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""

    def add(self, data: bytes, is_last: bool = False) -> bytes:
        text, self._held = self._held + self._decoder.decode(data, is_last), ""
        text = _SEQUENCE.sub(self._judge, text)
        return _STEERING.sub(lambda found: spelled_out(found[0]), text).encode()

    def _judge(self, found: re.Match[str]) -> str:
        sequence, parameters, action = found[0], found["parameters"], found["action"]
        if action:
            erases_history = action == "J" and "3" in parameters
            is_plain = re.fullmatch("[0-9;:]{0,63}", parameters) and not erases_history
            return sequence if is_plain and action in self._actions else ""
        is_cut = re.fullmatch(r"\033([ -/]*|[\[\]PX^_k].*)", sequence, re.DOTALL)
        if is_cut and found.end() == len(found.string):
            self._held = sequence[:_LONGEST_HELD_SEQUENCE]
        return ""


class _Rank:
    """The lines that one rank may still change. Nested bars have several, and move between them."""

    def __init__(self, prefix: bytes, line_end: bytes) -> None:
        self._prefix = prefix
        self._line_end = line_end
        self._rows = [b""]
        self._row = 0
        self._cut_sequence = b""
        self._is_at_row_start = False
        self.redrawing_since = math.inf

    def add(self, data: bytes) -> Iterator[bytes]:
        text, self._cut_sequence = self._cut_sequence + data, b""
        if cut := _CUT_MOVE_UP.search(text, max(len(text) - 4, 0)):
            text, self._cut_sequence = text[: cut.start()], cut[0]
        for index, part in enumerate(_MOVE_UP.split(text)):
            if index % 2:
                for _ in range(int(part or 1)):
                    self._move_up()
            else:
                yield from self._add_lines(part)

    def as_it_stands(self) -> bytes:
        return self._emit([row for row in self._rows if row.strip(b" ")])

    def flush(self) -> bytes:
        self._draw(self._cut_sequence)
        return self.as_it_stands()

    def _add_lines(self, text: bytes) -> Iterator[bytes]:
        *lines, rest = text.split(b"\n")
        is_plain = b"\r" not in text
        for index, line in enumerate(lines):
            if is_plain and self._rows == [b""]:  # All the rest at once, for a job that floods.
                self._is_at_row_start = False
                yield self._emit(lines[index:])
                break
            self._draw(line)
            yield self._end_line()
        self._draw(rest)
        if len(self._rows[self._row]) > _MAX_ROW_BYTES:
            yield self._emit([self._rows[self._row]])
            self._rows[self._row] = b""

    def _draw(self, text: bytes) -> None:
        _, has_return, shown = text.rstrip(b"\r").rpartition(b"\r")
        if shown and (has_return or self._is_at_row_start):
            self._rows[self._row], self._is_at_row_start = b"", False
            self.redrawing_since = min(self.redrawing_since, time.monotonic())
        self._rows[self._row] += shown
        self._is_at_row_start |= text.endswith(b"\r")

    def _move_up(self) -> None:
        is_last_blank = not self._rows[-1].strip(b" ")
        if self._row > 0:
            # A bar that closes blanks its row before it leaves.
            if self._row + 1 == len(self._rows) and is_last_blank:
                self._rows.pop()
            self._row -= 1
        elif len(self._rows) < _MAX_ROWS and not (len(self._rows) == 1 and is_last_blank):
            self._rows.insert(0, b"")  # The row above has been printed, so it starts afresh.
        self._is_at_row_start = True

    def _end_line(self) -> bytes:
        self._is_at_row_start = self._row + 1 < len(self._rows)
        if self._is_at_row_start:
            self._row += 1
            return b""
        out = self._emit(self._rows) if self.redrawing_since == math.inf else self.as_it_stands()
        self._rows, self._row, self.redrawing_since = [b""], 0, math.inf
        return out

    def _emit(self, lines: list[bytes]) -> bytes:
        if not lines:
            return b""
        return self._prefix + (self._line_end + self._prefix).join(lines) + self._line_end


def render(
    chunks: Iterable[api.LogChunk],
    shows_one_rank: bool,
    is_for_terminal: bool = False,
    redraw_seconds: float = math.inf,
) -> Iterator[bytes]:
    """A line that goes on redrawing itself is given as it stands every `redraw_seconds`."""
    # One rank's colour must not run on into another's line, or into the shell's.
    plain_colour = b"\033[0m" * is_for_terminal
    filters: dict[int, _TerminalFilter] = {}
    ranks: dict[int, _Rank] = {}

    def flush() -> Iterator[bytes]:
        for number, rest in sorted(filters.items()):
            data = rest.add(b"", is_last=True)
            yield from ranks[number].add(data) if number in ranks else [data + plain_colour]
        yield from (rank.flush() for _, rank in sorted(ranks.items()))
        filters.clear()
        ranks.clear()

    attempt = 0
    for chunk in chunks:
        if chunk.position.attempt != attempt:
            attempt = chunk.position.attempt
            yield b"".join(flush())
        data, is_alone = chunk.data, shows_one_rank or chunk.world_size == 1
        if is_for_terminal:
            data = filters.setdefault(chunk.rank, _TerminalFilter(not is_alone)).add(data)
        if is_alone:
            yield data
            continue
        if chunk.rank not in ranks:
            prefix = b"[%*d] " % (len(str(chunk.world_size - 1)), chunk.rank)
            ranks[chunk.rank] = _Rank(prefix, plain_colour + b"\n")
        rank = ranks[chunk.rank]
        yield b"".join(rank.add(data))
        if time.monotonic() - rank.redrawing_since >= redraw_seconds:
            rank.redrawing_since = time.monotonic()
            yield rank.as_it_stands()
    yield b"".join(flush())
