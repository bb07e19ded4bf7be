"""Says each thing that happens to a job once."""

from __future__ import annotations

import time

from .. import api
from .._text import describe_placement, format_elapsed, title
from .display import Display, bar


class Narrator:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._started = 0
        self._ended = 0
        self._warnings_told: dict[int, int] = {}
        self._waiting_for = ""
        self._first_seen = (0, 0, 0.0)  # The attempt, its step, and when.

    def tell(self, job: api.Job) -> None:
        say = self._display.say
        for attempt in job.attempts:
            number = attempt.number
            if number > self._started:
                self._started = number
                subject = title(job) if number == 1 else f"attempt {number}"
                say(f"{subject} runs {describe_placement(attempt.placement)}")
            for warning in attempt.warnings[self._warnings_told.get(number, 0) :]:
                say(f"warning: {warning}")
            self._warnings_told[number] = len(attempt.warnings)
            if attempt.outcome and number > self._ended:
                self._ended = number
                if number < len(job.attempts) or job.state == "pending":
                    say(f"attempt {number} ended: {attempt.reason}")
        if job.state in ("pending", "running") and job.state_reason not in ("", self._waiting_for):
            self._waiting_for = job.state_reason
            verb = " is waiting" if job.state == "pending" else ""
            say(f"{title(job)}{verb}: {job.state_reason}")
        self._display.show_status(self._describe_progress(job))

    def _describe_progress(self, job: api.Job) -> str:
        step, total, now = job.progress.step, job.progress.total_steps, time.monotonic()
        if job.state != "running" or step == total == 0:
            return ""
        # A new attempt may go back to its checkpoint's step.
        if self._first_seen[0] != len(job.attempts) or step < self._first_seen[1]:
            self._first_seen = (len(job.attempts), step, now)
        text = f"step {step}/{total}" if total > 0 else f"step {step}"
        if "loss" in job.progress.metrics:
            text += f"  loss {job.progress.metrics['loss']:#.4g}"
        _, first_step, first_time = self._first_seen
        if first_step < step < total:
            left = (now - first_time) * (total - step) / (step - first_step)
            text += f"  {format_elapsed(left)} left"
        return f"{bar(min(step / total, 1))}  {text}" if total > 0 else text
