"""Says each thing that happens to a job, or to a sweep's jobs, once."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Sequence

from .. import api
from .._text import count, describe_ending, describe_placement, format_elapsed, printable, title
from ..jobs import FINAL_STATES
from .display import Display, bar

# How often a remark is repeated when only its figures have changed.
_PREPARING_SECONDS = 10
_WAITING_SECONDS = 300
# For each outcome: a stem that its reason may already hold, and otherwise the words for it.
_PHRASES = {
    "failed": ("fail", "failed"),
    "interrupted": ("interrupt", "was interrupted"),
    "preempted": ("preempt", "was preempted"),
    "moved": ("mov", "was stopped for a move"),
    "overflowed": ("overflow", "overflowed"),
    "requeued": ("requeue", "was requeued"),
}


class Narrator:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._started = 0
        self._ended = 0
        self._was_interrupted = False  # The last attempt that has ended.
        self._warnings: set[str] = set()
        self._reason = ""
        self._reason_time = 0.0
        self._first_seen = (0, 0, 0.0)  # The attempt, its step, and when.

    def tell(self, job: api.Job) -> None:
        self.tell_attempts(job)
        self.tell_reason(job)
        self._display.show_status(self._describe_progress(job))

    def tell_attempts(self, job: api.Job) -> None:
        say, about = self._display.say, f"{job.name}: " if job.sweep.id else ""
        if self._was_interrupted and job.attempts[self._ended - 1].outcome != "interrupted":
            say(f"{about}attempt {self._ended} goes on: its nodes are back")
            self._ended, self._was_interrupted, self._reason = self._ended - 1, False, ""
        for attempt in job.attempts[self._ended :]:
            subject = f"{about}attempt {attempt.number}"
            if attempt.number > self._started:
                self._started, self._reason = attempt.number, ""
                first = title(job) + (f" with {_describe_values(job)}" if job.sweep.id else "")
                where = describe_placement(attempt.placement) + _describe_resume(job, attempt)
                say(f"{first if attempt.number == 1 else subject} runs {where}")
            for warning in attempt.warnings:
                if warning not in self._warnings:
                    self._warnings.add(warning)
                    say(f"warning: {about}{warning}")
            if attempt.outcome:
                self._ended = attempt.number
                self._was_interrupted = attempt.outcome == "interrupted"
                if attempt.number < len(job.attempts) or job.state == "pending":
                    say(f"{subject} {_describe_outcome(job, attempt)}")
                    if cause := _further_cause(attempt):
                        say(f"{subject}'s cause: {cause}")

    def tell_reason(self, job: api.Job) -> None:
        """Why it waits, or what its nodes prepare. Why it is ending will be said when it has."""
        reason, now = job.state_reason, time.monotonic()
        is_ending = job.state in FINAL_STATES or reason.startswith(("ending", "stopping"))
        if is_ending or reason in ("", self._reason):
            return
        is_news = re.sub("[0-9.]", "", reason) != re.sub("[0-9.]", "", self._reason)
        interval = _WAITING_SECONDS if job.state == "pending" else _PREPARING_SECONDS
        if is_news or now - self._reason_time >= interval:
            self._reason, self._reason_time = reason, now
            self._display.say(f"{title(job)} is waiting: " * (job.state == "pending") + reason)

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


class SweepNarrator:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._narrators: dict[str, Narrator] = {}
        self._ended: set[str] = set()

    def tell(self, jobs: Sequence[api.Job]) -> None:
        if not self._narrators:
            self._display.say(f"{_sweep_title(jobs)} has {count(len(jobs), 'job')}")
            self._narrators = {job.id: Narrator(self._display) for job in jobs}
        for job in jobs:
            self._narrators[job.id].tell_attempts(job)
            if job.state in FINAL_STATES and job.id not in self._ended:
                self._ended.add(job.id)
                self._display.say(f"[{len(self._ended)}/{len(jobs)}] {describe_ending(job)}")
        # While some jobs run, the others' wait is no news.
        unfinished = [job for job in jobs if job.state not in FINAL_STATES]
        if unfinished and all(job.state == "pending" for job in unfinished):
            self._narrators[unfinished[0].id].tell_reason(unfinished[0])


def _describe_outcome(job: api.Job, attempt: api.Attempt) -> str:
    """What became of an attempt that another follows."""
    stem, words = _PHRASES.get(attempt.outcome, ("", ""))
    text = f"{'ended' if stem in attempt.reason else words}: {attempt.reason}"
    if attempt.outcome != "failed":
        return f"{text}; that costs no restart"
    failures = sum(earlier.outcome == "failed" for earlier in job.attempts[: attempt.number])
    return f"{text}; restart {failures} of {job.spec.restarts} follows"


def _further_cause(attempt: api.Attempt) -> str:
    """Its root cause in one line, if that says more than its `reason`; else empty."""
    cause = attempt.root_cause
    is_said = cause.kind == "signal" or cause.message in attempt.reason
    return "" if attempt.outcome != "failed" or is_said else cause.message


def _describe_resume(job: api.Job, attempt: api.Attempt) -> str:
    """Empty unless the job's newest checkpoint is known to be older than the attempt."""
    savers = (event.attempt for event in job.timeline if event.kind == "checkpoint")
    is_older = job.timeline and all(number < attempt.number for number in savers)
    return f", from checkpoint {job.checkpoint}" if job.checkpoint and is_older else ""


def describe_sweep(jobs: Sequence[api.Job]) -> str:
    states = Counter(job.state for job in jobs)
    return f"{_sweep_title(jobs)}: " + ", ".join(f"{n} {state}" for state, n in states.items())


def format_sweep(jobs: Sequence[api.Job]) -> str:
    rows = [["ID", "NAME", "STATE", "LOSS", "VALUES"]]
    for job in jobs:
        loss = f"{job.progress.metrics['loss']:#.4g}" if "loss" in job.progress.metrics else "-"
        rows.append([job.id, job.name, job.state, loss, _describe_values(job)])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def _sweep_title(jobs: Sequence[api.Job]) -> str:
    return f"sweep {jobs[0].sweep.id} ({jobs[0].sweep.name})"


def _describe_values(job: api.Job) -> str:
    return printable(", ".join(f"{key}={value}" for key, value in sorted(job.sweep.values.items())))
