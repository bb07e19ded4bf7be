"""Puts things into words, as the `muster` program does."""

from __future__ import annotations

import os
import re

from . import api
from ._printable import printable as printable

_NODES_NAMED = 4


def is_utf8(text: str) -> bool:
    """Not so for an argument or a file's name that held other bytes."""
    return text.encode("utf-8", "ignore").decode() == text


def quoted(text: str | bytes | os.PathLike[str]) -> str:
    return f'"{printable(text)}"'


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def format_bytes(size: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while size >= 1024 and len(units) > 1:
        size /= 1024
        del units[0]
    return f"{size:.1f}".removesuffix(".0") + " " + units[0]


def format_elapsed(duration: float) -> str:
    minutes, seconds = divmod(max(int(duration), 0), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def title(job: api.Job) -> str:
    return f"job {job.id} ({job.name})"


def describe_placement(placement: api.Placement) -> str:
    shares = [
        f"{share.hardware if share.device_ids else count(share.ranks, 'CPU rank')} on {share.node}"
        + (" (simulated)" if share.simulated else "")
        for share in placement.nodes
    ]
    if len(shares) > _NODES_NAMED:
        shares[_NODES_NAMED:] = [f"and {len(shares) - _NODES_NAMED} more"]
    return f"in {placement.precision} ({placement.precision_reason}): {', '.join(shares)}"


def describe_ending(job: api.Job) -> str:
    text = f"{title(job)} {job.state}"
    if job.attempts:
        spans = (run.end_time.ToDatetime() - run.start_time.ToDatetime() for run in job.attempts)
        text += " after " + format_elapsed(sum(max(span.total_seconds(), 0) for span in spans))
    return f"{text}: {job.state_reason}" if job.state_reason else text


def describe_root_cause(job: api.Job, was_streamed: bool = False) -> str:
    """Empty if it has none. What a lone rank has just streamed is not repeated."""
    if not job.HasField("root_cause"):
        return ""
    cause = job.root_cause
    lines = [f"root cause: {cause.message}"]
    rank = f"rank {cause.rank}" if cause.HasField("rank") else ""
    if where := ", ".join(filter(None, [rank, cause.node and f"node {cause.node}", cause.device])):
        lines.append(f"  where: {where}")
    sizes = [attempt.placement.world_size for attempt in job.attempts]
    is_one_process = job.spec.launch == "single" or sizes[-1:] == [1]
    # A hung rank's stack is no part of what it printed.
    if not (was_streamed and is_one_process) or cause.kind == "hang":
        lines += (f"  | {_plain_line(line)}" for line in cause.output.split("\n") if line.strip())
    if cause.next_step:
        lines.append(f"  next step: {cause.next_step}")
    return "\n".join(map(printable, lines))


def _plain_line(line: str) -> str:
    """What a terminal would have left of it, without its colours."""
    last = line.rstrip().rpartition("\r")[2]
    return re.sub(r"\x1b\[[0-9;?]*.?", "", last).replace("\t", "    ")
