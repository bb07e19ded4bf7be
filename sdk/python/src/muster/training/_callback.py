"""What the callbacks for the frameworks have in common."""

from __future__ import annotations

import time

from . import _events

_SECONDS_BETWEEN_REPORTS = 1.0


class Callback:
    # The agent's hook has its own copy of these classes, of any version. By this attribute it
    # knows a script's callback, and it sets it to None while it does the saving itself.
    muster_keeper: bool | None

    def __init__(self) -> None:
        """Outside a job, it leaves SIGTERM and checkpoints alone."""
        self.muster_keeper = _events.in_job() or None
        self._next_report = 0.0

    def _is_report_due(self) -> bool:
        now = time.monotonic()
        if now < self._next_report:
            return False
        self._next_report = now + _SECONDS_BETWEEN_REPORTS
        return True
