"""A job's output on stdout; Muster's own words and a status line on stderr."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import shutil
import threading
import time
from collections.abc import Iterable

from .. import api
from .._output import render
from .._printable import printable, printable_lines
from .._text import format_bytes

STDOUT, STDERR = 1, 2
_REMARK_SECONDS = 30
_REDRAW_SECONDS = 0.1


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM") != "dumb"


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

    def show_output(self, chunks: Iterable[api.LogChunk], shows_one_rank: bool) -> None:
        is_watched = os.isatty(STDOUT)
        for data in render(
            chunks, shows_one_rank, is_watched, 5 if is_watched else _REMARK_SECONDS
        ):
            self.output(data)

    def output(self, data: bytes) -> None:
        if not data:
            return
        with self.turn:
            self._hide_bar()
            _write(STDOUT, data)
            if text := data.removesuffix(b"\033[0m"):
                self._is_in_line = not text.endswith(b"\n") and os.isatty(STDOUT)
            self._draw_bar()

    def say(self, text: str, label: str = "muster:") -> None:
        text = printable_lines(text)
        if is_terminal(STDERR) and not os.environ.get("NO_COLOR"):
            label = f"\033[{31 if label == 'error:' else 2}m{label}\033[0m"
        with self.turn:
            self.prompt(f"{label} {text}\n")
            self._draw_bar()

    def prompt(self, text: str) -> None:
        with self.turn:
            self._hide_bar()
            self._write("\n" * self._is_in_line + text)
            self._is_in_line = False

    def show_status(self, text: str) -> None:
        """Redrawn in place on a terminal, and elsewhere said now and then. Empty clears it."""
        with self.turn:
            now = time.monotonic()
            if not is_terminal(STDERR):
                if text and now - self._last_shown >= _REMARK_SECONDS:
                    self._last_shown = now
                    self.say(text)
                return
            self._bar = printable(text)[: shutil.get_terminal_size().columns - 1]
            self._last_shown = now
            self._draw_bar() if text else self._hide_bar()

    def show_transfer(self, activity: str, done: int, total: int) -> None:
        if done >= total:
            self.show_status("")
        elif time.monotonic() - self._last_shown >= _REDRAW_SECONDS:
            share = f"{format_bytes(done)} of {format_bytes(total)}"
            self.show_status(f"{bar(done / total)}  {activity} {share}")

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


def bar(done: float) -> str:
    width = min(max(shutil.get_terminal_size().columns - 56, 5), 30)
    return f"[{'#' * int(done * width):.<{width}}] {int(done * 100):3}%"
