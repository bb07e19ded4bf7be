"""Turns SIGTERM into a request to stop, which all ranks take up at the same step."""

from __future__ import annotations

import os
import signal
import threading
from types import FrameType
from typing import Any, NoReturn

from . import _events, _ranks

_EXIT_CODE = 128 + signal.SIGTERM


class StopSignal:
    """Between `catch` and `release`, SIGTERM only sets `received`."""

    def __init__(self) -> None:
        self.received = False
        self._previous: Any = None

    def catch(self) -> None:
        """A handler that the script has set is still called."""
        if self._previous is None and threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGTERM, self._handle) or signal.SIG_DFL

    def release(self) -> None:
        previous, self._previous = self._previous, None
        if previous is not None and signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, previous)

    def hand_back(self) -> None:
        """After a training. A signal that came too late for its last step is not lost."""
        self.release()
        if self.is_agreed():
            raise SystemExit(_EXIT_CODE)

    def is_agreed(self) -> bool:
        """Whether any rank has had the signal. Every rank must ask."""
        return _ranks.on_any_rank(self.received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = True
        if callable(self._previous):
            self._previous(number, frame)


SIGNAL = StopSignal()
# A pool's workers are ended by SIGTERM, and would otherwise hang it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SIGNAL.release)


def should_stop() -> bool:
    """Whether Muster has asked the job to save and exit.

    Call it once a step on every rank: under torch.distributed they all get True at the same call.
    From the first call on, SIGTERM no longer ends the process.
    """
    if not _events.in_job():
        return False
    SIGNAL.catch()
    return SIGNAL.is_agreed()


def exit_stopped(step: int, *, has_saved: bool = True) -> NoReturn:
    """Ends the script, so that what follows its training does not take it for finished."""
    if _ranks.is_first():
        _events.emit({"step": step})
        _events.say(f"stopped at step {step}, {'with' if has_saved else 'without'} a checkpoint")
    _ranks.wait_for_all()  # A launcher ends the other ranks as soon as one has gone.
    raise SystemExit(_EXIT_CODE)
