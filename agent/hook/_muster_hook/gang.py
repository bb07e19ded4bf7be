"""What the agent has said about the job's devices."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from .training._events import emit, say

GUARD = os.environ.get("MUSTER_PRECISION_GUARD", "off")
DEVICE = os.environ.get("MUSTER_DEVICE", "cpu")
IS_SIMULATED = bool(os.environ.get("MUSTER_SIMULATED"))
GANG_PRECISIONS = os.environ.get("MUSTER_GANG_PRECISIONS", "").split(",")
NODE_PRECISIONS = os.environ.get("MUSTER_NODE_PRECISIONS", "").split(",")


def why_not(precision: str) -> str | None:
    """None if this node's devices run it natively."""
    if precision == "fp32" or precision in NODE_PRECISIONS:
        return None
    unexplained = f"this node's devices do not run {precision} natively"
    return os.environ.get(f"MUSTER_WHY_NOT_{precision.upper()}", unexplained)


def fail(reason: str) -> NoReturn:
    """Not by an exception, which a training loop or a thread might swallow."""
    try:
        emit({"hint": reason})
        say(f"error: {reason}")
        sys.stdout.flush()
    finally:
        os._exit(1)
