"""This machine's time zone, in which the coordinator words times."""

from __future__ import annotations

import time

from .. import api

_WEEK = 7 * 24 * 3600


def _offset_at(moment: int) -> tuple[int, str]:
    local = time.localtime(moment)
    return local.tm_gmtoff, local.tm_zone


def utc_offsets() -> list[api.UtcOffset]:
    """From five years ago to a year ahead. Python lists no zone's changes, so this finds them."""
    now = int(time.time())
    starts = [now - 261 * _WEEK]
    for before in range(starts[0], now + 52 * _WEEK, _WEEK):
        old, after = _offset_at(before), before + _WEEK
        if _offset_at(after) == old:
            continue
        while after - before > 1:
            middle = (before + after) // 2
            before, after = (middle, after) if _offset_at(middle) == old else (before, middle)
        starts.append(after)
    offsets = zip(starts, map(_offset_at, starts))
    return [api.UtcOffset(start=at, seconds=seconds, name=name) for at, (seconds, name) in offsets]
