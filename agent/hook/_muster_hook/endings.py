"""Finds out whether a script has ended because of the precision that it was given.

A script that asks for bf16 support and then crashes on a typo must fail at once, not wait for
other cards. So the error must either speak of the precision, or be raised on a condition that
rests on the answer.
"""

from __future__ import annotations

import atexit
import functools
import re
import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

from . import callers, gang, optional, overflow, steps
from .training._events import emit
from .training._job import precision as assigned_precision

_OF_THE_CARD = re.compile(r"bf16|bfloat|ampere|sm_?8\d|compute.capability", re.IGNORECASE)
# What bf16 on a newer card might have spared it.
_OF_THE_FALLBACK = re.compile(r"\b(Half|FP16|fp16|float16)\b|(CUDA|HIP|XPU) out of memory")
_OF_AN_OVERFLOW = re.compile(
    r"Half without overflow|loss scale|\bnans?\b|is_?(nan|inf|finite)\b|no[nt].?finite",
    re.IGNORECASE,
)
_MOST_QUESTIONS = 16

_has_asked = False
# Each frame that was on the stack at a question, and its line then.
_askers: dict[FrameType, set[int]] = {}
# The status of sys.exit, the error in hand, and the script's innermost lines that led there.
_exit: tuple[object, BaseException | None, list[tuple[str, int]]] | None = None


def note_question(caller: FrameType) -> None:
    """The script has asked what its card can do, and the answer ruled bf16 out."""
    global _has_asked
    _has_asked = True
    if steps.has_begun:
        return
    for frame, line in traceback.walk_stack(caller):
        # Frames keep their tensors alive, so only a few of the script's own are held.
        if callers.is_own_frame(frame) and (frame in _askers or len(_askers) < _MOST_QUESTIONS):
            _askers.setdefault(frame, set()).add(line)
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            break


def _final_error() -> tuple[str, list[tuple[str, int]]]:
    """The error's text, and the lines at which the script may have chosen to end."""
    status, error, exits = _exit or (None, None, [])
    error = getattr(sys, "last_value", None) or error
    texts = [status] if isinstance(status, str) else []
    places = list(exits)
    for _ in range(8):
        if error is None:
            break
        # Its text holds a file's name, which may say anything.
        if getattr(error, "errno", None) is None:
            texts.append(f"{type(error).__name__}: {error}")
        places += [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)][
            -1:
        ]
        error = error.__cause__ or error.__context__
    if not places:  # `raise SystemExit` leaves no other trace.
        places = [(frame.f_code.co_filename, frame.f_lineno) for frame in _askers]
    return "\n".join(texts), places


def _early_returns() -> list[tuple[str, int]]:
    """Where a function that asked has returned, if its callers have run no line since."""
    from .conditions import is_bare_return

    moved = [frame for frame, lines in _askers.items() if frame.f_lineno not in lines]
    places = [(frame.f_code.co_filename, frame.f_lineno) for frame in moved]
    return places if len(places) == 1 and is_bare_return(*places[0]) else []


def _judge() -> None:
    text, places = _final_error()
    if not text and not places:
        return
    from .conditions import conditions_of_end

    said = f" ({text.splitlines()[0][:200]})" if text.strip() else ""
    asked = [(frame.f_code.co_filename, n) for frame, lines in _askers.items() for n in lines]
    exits = (_exit[2] if _exit else []) + _early_returns()
    ends = [
        conditions_of_end(*place, [n for file, n in asked if file == place[0]], place in exits)
        for place in {*places, *exits}
    ]
    conditions = "\n".join(end.source for end in ends)
    uses_fp16 = overflow.is_watching() and not gang.HAS_OVERFLOWED
    if uses_fp16 and _OF_AN_OVERFLOW.search(f"{text}\n{conditions}"):
        gang.report("overflow", f"fp16 overflowed: the script ended for it{said}", "failure")
    refusals = [
        end
        for end in ends
        if end.rests_on_answer or end.status_is_answer or _OF_THE_CARD.search(end.source)
    ]
    is_refusal = (_has_asked and refusals) or _OF_THE_CARD.search(text)
    if gang.BF16_ELSEWHERE != "listed":
        if _has_asked and is_refusal:
            # The agent shows it only if the rank fails.
            told = f"the script was told that bf16 is not supported, because {gang.why_no_bf16()}"
            emit({"hint": f"{told}; if it needs bf16, ask for `precision: bf16`"})
    elif is_refusal:
        evidence = f"the script refused its card{said}, as {gang.why_no_bf16()}"
        gang.report("needs_bf16", evidence, "failure")
        if any(end.is_exit and end.rests_on_answer for end in refusals):
            gang.report("needs_bf16", evidence, "success")
    elif assigned_precision() == "fp16" and _OF_THE_FALLBACK.search(text):
        gang.report("needs_bf16", f"the script failed in the fp16 fallback{said}", "failure")


def _judge_at_exit() -> None:
    with optional("tell why the script ended"):
        _judge()


def install(torch: Any) -> None:
    if not gang.MAY_STEER:
        return
    leave = sys.exit

    # Hydra and torch.multiprocessing catch the script's error, and then call this.
    @functools.wraps(leave)
    def exit(status: Any = None) -> NoReturn:
        global _exit
        caller = sys._getframe(1)
        # A wrapper passes on the exit that is under way, or a success.
        if _exit is None and (status or _askers):
            own = [(f, n) for f, n in traceback.walk_stack(caller) if callers.is_own_frame(f)]
            frames = dict([(caller, caller.f_lineno), *own[:2]])
            _exit = (
                status,
                sys.exc_info()[1],
                [(f.f_code.co_filename, n) for f, n in frames.items()],
            )
        leave(status)

    sys.exit = exit
    steps.on_first_backward(_askers.clear)
    atexit.register(_judge_at_exit)
