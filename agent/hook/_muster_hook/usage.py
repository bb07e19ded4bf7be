"""The precisions that the script is seen to use, and what follows when one is not native."""

from __future__ import annotations

from . import gang, overflow
from .training._events import emit, warn
from .training._job import precision as assigned_precision

NAMES = {"torch.bfloat16": "bf16", "torch.float16": "fp16", "torch.float32": "fp32"}

observed: set[str] = set()


def observe(precision: str, verb: str) -> None:
    """`verb` stands between "the script" and the precision."""
    if precision in observed:
        return
    observed.add(precision)
    emit({"precision": precision})
    if precision == "fp16":
        overflow.watch()
    reason = gang.why_not(precision)
    if reason is None:
        return
    evidence = f"the script {verb} {precision}, but {reason}"
    if precision == "bf16" and gang.BF16_ELSEWHERE:
        gang.start_over("needs_bf16", evidence)
    text = (
        f"{evidence}; use the assigned {assigned_precision()}, or ask for `precision: {precision}`"
    )
    if gang.GUARD == "enforce":
        gang.fail(f"`precision_guard: enforce` ended the job: {text}")
    warn(text)
