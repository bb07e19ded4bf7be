"""Tells a training that fp16 cannot hold from one that only skips a few steps."""

from __future__ import annotations

import atexit
import builtins
import collections
import functools
import io
import math
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from . import checks, gang, last_good, steps
from .training._events import emit, warn
from .training._job import precision as assigned_precision
from .underflow import Gradients

# A GradScaler starts at 2**16 and halves at each step that it skips.
_COLLAPSED_SCALE = 2.0**-12
_MOST_SKIPS_IN_A_ROW = 64
_MOST_BAD_LOSSES_IN_A_ROW = 16
_MOST_BAD_LOSSES_AT_THE_END = 2
_MOST_BAD_CHECKS = 64

_has_scaler = False


class _Watch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # After an overflow the watch goes on, in case fp16 was not to blame.
        self._precision = assigned_precision() if gang.HAS_OVERFLOWED else "fp16"
        self._scales: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        self._unread: collections.deque[tuple[Any, Any, Callable[[float], None]]]
        self._unread = collections.deque()
        self._skips = self._bad_losses = 0
        self._has_stepped = self._has_had_finite_loss = False
        self._is_finite = True
        # What the script has found not finite, and the good losses since the last time.
        self._bad_checks = self._losses_since_check = 0
        self._first_gradients: Gradients | None = None
        self._has_begun = False

    def see_loss(self, loss: Any) -> None:
        if not isinstance(loss, self._torch.Tensor):
            return
        self._judge_gradients()
        if not self._has_begun and not _has_scaler and self._precision == "fp16":
            self._first_gradients = Gradients(self._torch, loss)
        self._has_begun = True
        # One with a shape is scaled in its own dtype, and overflows in a healthy run too.
        is_scaled_in_fp16 = _has_scaler and loss.ndim > 0 and loss.dtype is self._torch.float16
        if loss.numel() == 1 and not is_scaled_in_fp16:
            self._read(loss, self._take_loss)

    def see_check(self, number: Any, is_loss: bool) -> None:
        """For a number that the script reads, and may skip a step or stop for."""
        # A scaler's first gradients are not finite in a healthy run either.
        if is_loss or not (_has_scaler and self._torch.is_grad_enabled()):
            if type(number) is float:
                self._take_check(number)
            else:
                self._read(number, self._take_check)

    def _take_check(self, number: float) -> None:
        if math.isfinite(number):
            return
        self._bad_checks += 1
        self._losses_since_check = 0
        self._tell_state()
        if self._bad_checks == _MOST_BAD_CHECKS:
            self._overflow("the script keeps reading numbers that are not finite")

    def _judge_gradients(self, when: str | None = None) -> None:
        gradients, self._first_gradients = self._first_gradients, None
        if gradients is None or not gradients.have_underflowed():
            return
        evidence = "the script's gradients are too small for fp16, and it has no GradScaler"
        if assigned_precision() != "fp16" or gang.BF16_ELSEWHERE != "listed":
            warn(evidence)
        elif when is None:
            gang.start_over("needs_bf16", evidence)
        else:
            gang.report("needs_bf16", evidence, when)

    def see_scaler(self, scaler: Any) -> None:
        if scaler._scale is not None:
            self._read(scaler._scale, functools.partial(self._take_scale, scaler))

    def _read(self, number: Any, take: Callable[[float], None]) -> None:
        """Never waits for a GPU: its numbers are copied behind its work, and taken when there."""
        if number.is_cpu:
            return take(checks.read_unseen(number))
        backend = getattr(self._torch, number.device.type, None)
        if backend is None or getattr(backend, "is_current_stream_capturing", bool)():
            return
        copy, arrival = number.detach().to("cpu", non_blocking=True), backend.Event()
        arrival.record(backend.current_stream(number.device))
        self._unread.append((arrival, copy, take))
        self.catch_up(waits=False)

    def catch_up(self, waits: bool = True) -> None:
        while self._unread and (waits or self._unread[0][0].query()):
            arrival, copy, take = self._unread.popleft()
            arrival.synchronize()
            take(checks.read_unseen(copy))

    def _take_loss(self, loss: float) -> None:
        if math.isfinite(loss):
            self._has_had_finite_loss = True
            self._bad_losses = 0
            self._losses_since_check += 1
            # The first may be a zero that the script has put in a bad loss's place.
            if self._losses_since_check > 1:
                self._bad_checks = 0
        else:
            self._bad_losses += 1
            if self._bad_losses == _MOST_BAD_LOSSES_IN_A_ROW:
                self._overflow(f"the loss was not finite {self._bad_losses} times in a row")
        self._tell_state()

    def _take_scale(self, scaler: Any, scale: float) -> None:
        is_skipped = scale < self._scales.get(scaler, scaler._init_scale)
        self._scales[scaler] = scale
        self._skips = self._skips + 1 if is_skipped else 0
        self._has_stepped |= not is_skipped
        if is_skipped and (scale < _COLLAPSED_SCALE or self._skips >= _MOST_SKIPS_IN_A_ROW):
            self._overflow("the loss scale collapsed")
        self._tell_state()

    def _tell_state(self) -> None:
        """What is saved from the first bad step on counts only once a good one follows."""
        is_finite = self._skips == self._bad_losses == self._bad_checks == 0
        if is_finite != self._is_finite:
            self._is_finite = is_finite
            emit(
                {
                    "fp16": {
                        "step": "finite" if is_finite else "not finite",
                        "time_ns": time.time_ns(),
                    }
                }
            )
            last_good.release() if is_finite else last_good.keep()

    def _overflow(self, sign: str, when: str | None = None) -> None:
        evidence = f"{self._precision} overflowed: {sign}"
        # In a wider precision, the script may well go on to a trial that converges.
        if not gang.MAY_STEER or (gang.HAS_OVERFLOWED and when is None):
            warn(evidence)
        elif when is None:
            gang.start_over("overflow", evidence)
        else:
            gang.report("overflow", evidence, when)

    def judge_at_exit(self) -> None:
        """A short training ends before any limit is reached."""
        self.catch_up()
        self._judge_gradients("success")
        if self._bad_losses > (_MOST_BAD_LOSSES_AT_THE_END if self._has_had_finite_loss else 0):
            for when in ("success", "failure"):
                self._overflow("the loss was not finite at the end", when)
        elif self._skips > 0 and not self._has_stepped:
            self._overflow("every step was skipped", "success")
        elif self._bad_checks > 0:
            for when in ("success", "failure"):
                self._overflow("the script read a number that was not finite at its end", when)


_watch: _Watch | None = None


def is_watching() -> bool:
    return _watch is not None


def watch() -> None:
    """For when the script is seen to compute in fp16."""
    global _watch
    if _watch is not None:
        return
    torch: Any = sys.modules["torch"]
    _watch = made = _Watch(torch)
    steps.on_each_backward(made.see_loss)
    atexit.register(made.judge_at_exit)
    if not gang.HAS_OVERFLOWED:
        checks.watch(torch, made.see_check)
    save, open_file = torch.save, builtins.open

    @functools.wraps(open_file)
    def open_in_order(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if mode == "wb":
            made.catch_up()
            last_good.spare(file)
        return open_file(file, mode, *args, **kwargs)

    @functools.wraps(save)
    def save_in_order(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        made.catch_up()
        last_good.spare(f)
        last_good.note_save(f)
        return save(obj, f, *args, **kwargs)

    vars(builtins)["open"] = vars(io)["open"] = open_in_order
    torch.save = save_in_order


def _patch_scaler(scaler_class: Any) -> None:
    scale, update = scaler_class.scale, scaler_class.update

    @functools.wraps(scale)
    def watched_scale(scaler: Any, *args: Any, **kwargs: Any) -> Any:
        global _has_scaler
        _has_scaler |= scaler._enabled
        return scale(scaler, *args, **kwargs)

    @functools.wraps(update)
    def watched_update(scaler: Any, *args: Any, **kwargs: Any) -> None:
        update(scaler, *args, **kwargs)
        if _watch is not None and scaler._enabled:
            _watch.see_scaler(scaler)

    scaler_class.scale, scaler_class.update = watched_scale, watched_update


def patch_sharded_scaler(module: Any) -> None:
    _patch_scaler(module.ShardedGradScaler)


def install(torch: Any) -> None:
    _patch_scaler(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler))
    if gang.HAS_OVERFLOWED:
        watch()
