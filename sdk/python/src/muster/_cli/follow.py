"""Shows a job's output and progress, or a sweep's, until the end or until the user detaches."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Literal, NoReturn, Union

from .. import api
from .._text import decode
from ..errors import MusterError
from ..jobs import Job, follow
from .display import STDERR, STDOUT, Display

_HANG_UP = getattr(signal, "SIGHUP", None)

# A signal's number, a typed answer, the last news, or why the job could not be followed.
_Event = Union[int, str, api.FollowJobResponse, Exception]


class Follower:
    """Catches signals from the moment it is made, so that none leaves a new job unattended."""

    def __init__(self, display: Display, audience: api.Audience, is_sweep: bool) -> None:
        self._display = display
        self._audience = audience
        self._subject = "the sweep" if is_sweep else "the job"
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self._lost_output = ""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda caught, _: self._events.put(caught))
        # Under nohup, a hang-up stays ignored.
        if _HANG_UP and signal.getsignal(_HANG_UP) is not signal.SIG_IGN:
            signal.signal(_HANG_UP, lambda caught, _: self._events.put(caught))

    def follow(self, job: Job) -> int:
        """Returns the exit code."""
        _in_background(lambda: self._events.put(self._watch(job)))
        stops = 0
        while not isinstance(event := self._next_event(), api.FollowJobResponse):
            if isinstance(event, Exception):
                raise event
            choice = "detach" if event == _HANG_UP or stops >= 2 else "stop"
            if event == signal.SIGINT and stops == 0 and _can_ask():
                choice = self._ask()
            if choice == "detach":
                self._detach(job)
            if choice == "stop":
                self._stop(job, save=stops == 0)
                stops += 1
        self._display.show_status("")
        ending = event.ending
        with self._noting_lost_output():
            self._display.show(ending.table)
        if self._lost_output:
            self._display.say(f"warning: some output is missing: {self._lost_output}")
        went_unseen = self._lost_output or (os.isatty(STDERR) and not os.isatty(STDOUT))
        failure = ending.failure if went_unseen else ending.failure_after_output
        for remark in filter(None, [failure, event.summary, ending.advice]):
            self._display.say(remark)
        return ending.exit_code or (1 if self._lost_output else 0)

    def _next_event(self) -> _Event:
        while True:
            # A signal that lands on another thread does not wake this one.
            with contextlib.suppress(queue.Empty):
                return self._events.get(timeout=0.2)

    def _watch(self, job: Job) -> api.FollowJobResponse | Exception:
        def show_output() -> None:
            with self._noting_lost_output():
                self._display.show_output(job.log_chunks(follow=True), shows_one_rank=False)

        request = api.FollowJobRequest(job=(job.sweep or job).id, audience=self._audience)
        reader = None
        try:
            for news in follow(job.client, request):
                for remark in news.remarks:
                    self._display.say(remark)
                done = news.progress.fraction if news.progress.HasField("fraction") else None
                self._display.show_status(news.progress.text, done)
                # Only now, so that where the job runs is said before its output.
                if not (reader or job.sweep):
                    reader = _in_background(show_output)
            if reader:
                reader.join()
            return news
        except Exception as error:
            return error

    @contextlib.contextmanager
    def _noting_lost_output(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            pass
        except MusterError as error:
            self._lost_output = str(error)

    def _ask(self) -> Literal["stop", "detach", "go on"]:
        with self._display.turn:
            self._display.prompt(
                f"\n[s] stop {self._subject} with a save, [d] detach and leave it running, "
                "[Enter] go on: "
            )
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
                (job.sweep or job).stop(save=save, wait=False)
                grace = _format_seconds(job.status().spec.grace.seconds)
                saving = f"stopping {self._subject}, which has {grace} to save; Ctrl-C kills it"
                self._display.say(saving if save else f"killing {self._subject}")
            except MusterError as error:
                self._display.say(f"could not stop {self._subject}: {error}")

        # So that a coordinator that is away does not deafen this thread.
        _in_background(request)

    def _detach(self, job: Job) -> NoReturn:
        with self._display.turn:
            self._display.show_status("")
            advice = f"logs -f {job.id}` follows the job again"
            if job.sweep:
                advice = f"status {job.sweep.id}` shows the sweep's jobs"
            self._display.say(f"detached; `{self._audience.program} {advice}")
            os._exit(0)


def _format_seconds(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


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
    return decode(line).strip().lower()[:1] if line else "d"
