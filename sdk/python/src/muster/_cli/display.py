"""A job's output on stdout; Muster's own words and a status line on stderr."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import select
import shutil
import threading
import time
from collections.abc import Iterable

from google.protobuf import json_format

from .. import api
from .._output import render
from .._text import STEERING, format_bytes, printable, printable_lines
from ..errors import FileError

STDOUT, STDERR = 1, 2
_REMARK_SECONDS = 30
_REDRAW_SECONDS = 0.1
_STYLES = api.POOL.FindEnumTypeByName("muster.v1.Style").values_by_name
_REMARK = _STYLES["STYLE_REMARK"].number
_COLOURS = {
    _STYLES[f"STYLE_{name}"].number: code
    for name, code in {"HEADING": 1, "GOOD": 32, "ACTIVE": 36, "WARNING": 33, "BAD": 31}.items()
}


def _is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM") != "dumb"


def _paint(text: str, colour: int | None, descriptor: int) -> str:
    is_painted = colour and _is_terminal(descriptor) and not os.environ.get("NO_COLOR")
    return f"\033[{colour}m{text}\033[0m" if is_painted else text


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Another program has left the descriptor non-blocking.
            select.select([], [descriptor], [])


class Display(logging.Handler):
    """Thread-safe. As a handler, it says what the client logs."""

    def __init__(self) -> None:
        super().__init__()
        self.turn = threading.RLock()  # Whoever holds it has the terminal.
        self._bar = ""
        self._is_bar_shown = False
        self._is_in_line = False
        self._last_shown = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    def show(self, printout: api.Printout) -> None:
        for span in printout.spans:
            if span.style == _REMARK:
                self.say(span.text)
            else:
                colour = _COLOURS.get(span.style)
                self.output(_paint(printable_lines(span.text), colour, STDOUT).encode())

    def show_json(self, message: api.Message, on_one_line: bool = False) -> None:
        # The second argument prints zeros. Its name differs between versions of protobuf.
        fields = json_format.MessageToDict(message, True, preserving_proto_field_name=True)
        # As in the program, a whole number has no ".0".
        fields = json.loads(
            json.dumps(fields), parse_float=lambda n: json.loads(n.removesuffix(".0"))
        )
        indent, separators = (None, (",", ":")) if on_one_line else (2, None)
        text = json.dumps(
            fields, ensure_ascii=False, sort_keys=True, indent=indent, separators=separators
        )
        text = re.sub(rf"[\x7f{STEERING}]", lambda found: f"\\u{ord(found[0]):04x}", text)
        self.output(text.encode() + b"\n")

    def show_output(self, chunks: Iterable[api.LogChunk], shows_one_rank: bool) -> None:
        is_watched = os.isatty(STDOUT)
        for data in render(
            chunks, shows_one_rank, is_watched, 5 if is_watched else _REMARK_SECONDS
        ):
            self.output(data)

    def output(self, data: bytes) -> None:
        """Raises BrokenPipeError once its reader has gone, and else FileError."""
        if not data:
            return
        with self.turn:
            self._hide_bar()
            try:
                _write(STDOUT, data)
            except BrokenPipeError:
                raise
            except OSError as error:
                raise FileError(f"cannot write the output: {error.strerror}") from None
            if text := data.removesuffix(b"\033[0m"):
                self._is_in_line = not text.endswith(b"\n") and os.isatty(STDOUT)
            self._draw_bar()

    def say(self, text: str, label: str = "muster:") -> None:
        label = _paint(label, 31 if label == "error:" else 2, STDERR)
        with self.turn:
            self.prompt(f"{label} {printable_lines(text)}\n")
            self._draw_bar()

    def prompt(self, text: str) -> None:
        with self.turn:
            self._hide_bar()
            self._write("\n" * self._is_in_line + text)
            self._is_in_line = False

    def show_status(self, text: str, done: float | None = None) -> None:
        """Redrawn in place on a terminal, and elsewhere said now and then. Empty clears it."""
        columns = shutil.get_terminal_size().columns - 1
        if done is not None:
            width = min(max(columns - 55, 5), 30)
            text = f"[{'#' * int(done * width):.<{width}}] {int(done * 100):3}%  {text}"
        with self.turn:
            now = time.monotonic()
            if not _is_terminal(STDERR):
                if text and now - self._last_shown >= _REMARK_SECONDS:
                    self._last_shown = now
                    self.say(text)
                return
            self._bar = printable(text)[:columns]
            self._last_shown = now
            self._draw_bar() if text else self._hide_bar()

    def show_transfer(self, activity: str, done: int, total: int) -> None:
        if done >= total:
            self.show_status("")
        elif time.monotonic() - self._last_shown >= _REDRAW_SECONDS:
            share = f"{format_bytes(done)} of {format_bytes(total)}"
            self.show_status(f"{activity} {share}", done / total)

    def _hide_bar(self) -> None:
        if self._is_bar_shown:
            self._write("\r\033[K")
        self._is_bar_shown = False

    def _draw_bar(self) -> None:
        if self._bar and not self._is_in_line:
            self._write(f"\r{self._bar}\033[K")
            self._is_bar_shown = True

    @staticmethod
    def _write(text: str) -> None:
        with contextlib.suppress(OSError):  # There is nowhere left to report it.
            _write(STDERR, text.encode("utf-8", "backslashreplace"))
