"""What the agent has said about the job's devices, and how the hook ends an attempt."""

from __future__ import annotations

import os
import sys
import time
from typing import NoReturn

from .training._events import emit, say

GUARD = os.environ.get("MUSTER_PRECISION_GUARD", "off")
DEVICE = os.environ.get("MUSTER_DEVICE", "cpu")
IS_SIMULATED = bool(os.environ.get("MUSTER_SIMULATED"))
GANG_PRECISIONS = os.environ.get("MUSTER_GANG_PRECISIONS", "").split(",")
NODE_PRECISIONS = os.environ.get("MUSTER_NODE_PRECISIONS", "").split(",")
# Set if the job can be moved to cards with native bf16: `listed` if its `precision` has bf16.
BF16_ELSEWHERE = os.environ.get("MUSTER_BF16_ELSEWHERE", "")
HAS_OVERFLOWED = bool(os.environ.get("MUSTER_HAS_OVERFLOWED"))

HAS_CARDS = IS_SIMULATED or DEVICE != "cpu"
# Whether the hook may change what the script does, and not only watch it.
MAY_STEER = GUARD in ("steer", "enforce")

_SECONDS_TO_BE_KILLED = 5


def why_not(precision: str) -> str | None:
    """None if this node's devices run it natively."""
    if precision == "fp32" or precision in NODE_PRECISIONS:
        return None
    unexplained = f"this node's devices do not run {precision} natively"
    return os.environ.get(f"MUSTER_WHY_NOT_{precision.upper()}", unexplained)


def why_no_bf16() -> str:
    """For a gang that lacks it."""
    return why_not("bf16") or "another node of the job lacks native bf16"


def fail(reason: str) -> NoReturn:
    """Not by an exception, which a training loop or a thread might swallow."""
    try:
        emit({"hint": reason})
        say(f"error: {reason}")
        sys.stdout.flush()
    finally:
        os._exit(1)


def report(kind: str, evidence: str, when: str) -> None:
    """A finding that holds only if the ranks end in `failure`, or in `success`.

    With `never`, no finding of that kind holds for their success.
    """
    emit({"finding": {"kind": kind, "evidence": evidence, "when": when}})


def start_over(kind: str, evidence: str) -> NoReturn:
    """Ends the attempt for a finding, to which the coordinator then adapts the job."""
    try:
        sys.stdout.flush()
        emit({"finding": {"kind": kind, "evidence": evidence}})
        # The agent kills the whole attempt, so that no wrapper goes on to its next line.
        if "MUSTER_ATTEMPT" in os.environ:
            time.sleep(_SECONDS_TO_BE_KILLED)
    finally:
        os._exit(1)
