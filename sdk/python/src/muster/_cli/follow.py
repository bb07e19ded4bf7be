"""Shows a job's output and progress until it ends, or the user detaches."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Literal, NoReturn

from .. import api
from .._output import OutputLines
from .._text import describe_ending, format_elapsed
from ..errors import MusterError
from ..jobs import Job
from .display import STDERR, STDOUT, Display, has_colour
from .narrator import Narrator

_HANG_UP = getattr(signal, "SIGHUP", None)
_QUESTION = "\n[s] stop the job with a save, [d] detach and leave it running, [Enter] go on: "


class Follower:
    """Made before the job is queued, so that no signal finds the job without a watcher."""

    def __init__(self, display: Display) -> None:
        self._display = display
        # Signals' numbers, lines typed in answer, and how the watching ended.
        self._events: queue.SimpleQueue[int | str | api.Job | Exception] = queue.SimpleQueue()
        self._lost_output = ""
        self._stops = 0

    def catch_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, _HANG_UP):
            # As under nohup.
            if number is not None and signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda caught, _: self._events.put(caught))

    def follow(self, job: Job) -> int:
        """Returns the exit code."""
        _in_background(lambda: self._events.put(self._watch(job)))
        while not isinstance(event := self._next_event(), api.Job):
            if isinstance(event, Exception):
                raise event
            choice = "detach" if event == _HANG_UP or self._stops >= 2 else "stop"
            if event == signal.SIGINT and self._stops == 0 and _can_ask():
                choice = self._ask()
            if choice == "detach":
                self._detach(job)
            if choice == "stop":
                self._stop(job, save=self._stops == 0)
                self._stops += 1
        self._display.show_status("")
        if self._lost_output:
            self._display.say(f"warning: some output is missing: {self._lost_output}")
        self._display.say(describe_ending(event))
        return event.exit_code or int(bool(self._lost_output))

    def _next_event(self) -> int | str | api.Job | Exception:
        while True:
            # A signal that lands on another thread does not wake this one.
            with contextlib.suppress(queue.Empty):
                return self._events.get(timeout=0.2)

    def _watch(self, job: Job) -> api.Job | Exception:
        narrator = Narrator(self._display)
        try:
            narrator.tell(latest := job.status())
            reader = _in_background(lambda: self._show_output(job))
            for latest in job.watch():
                narrator.tell(latest)
        except Exception as error:
            return error
        reader.join()
        return latest

    def _show_output(self, job: Job) -> None:
        lines = OutputLines(shows_one_rank=False, is_dim=has_colour(STDOUT))
        try:
            for data in lines.render(job.log_chunks(follow=True)):
                self._display.output(data)
        except BrokenPipeError:
            pass
        except OSError as error:
            self._lost_output = f"cannot write it: {error.strerror}"
        except MusterError as error:
            self._lost_output = str(error)

    def _ask(self) -> Literal["stop", "detach", "go on"]:
        with self._display.turn:
            self._display.prompt(_QUESTION)
            _in_background(lambda: self._events.put(_read_answer()))
            answer = self._next_event()
            if isinstance(answer, str):
                return "stop" if answer == "s" else "detach" if answer == "d" else "go on"
            self._display.prompt("\n")
        if isinstance(answer, int):
            return "detach" if answer == _HANG_UP else "stop"
        self._events.put(answer)
        return "go on"

    def _stop(self, job: Job, save: bool) -> None:
        def request() -> None:
            try:
                grace = format_elapsed(job.stop(save=save, wait=False).spec.grace.seconds)
                saving = f"stopping the job, which has {grace} to save; Ctrl-C kills it"
                self._display.say(saving if save else "killing the job")
            except MusterError as error:
                self._display.say(f"could not stop the job: {error}")

        # So that a coordinator that is away does not deafen this thread.
        _in_background(request)

    def _detach(self, job: Job) -> NoReturn:
        with self._display.turn:
            self._display.show_status("")
            self._display.say(f"detached; `python -m muster logs -f {job.id}` follows it again")
            os._exit(0)


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _can_ask() -> bool:
    if not (os.isatty(0) and os.isatty(STDERR)):
        return False
    try:
        return sys.platform == "win32" or os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _read_answer() -> str:
    """Its first letter; "d" for a terminal that has gone."""
    try:
        line = os.read(0, 256)
    except OSError:
        line = b""
    return line.decode(errors="replace").strip().lower()[:1] if line else "d"
