"""Handles on a job and on a sweep. They hold only ids, and ask the coordinator each time."""

from __future__ import annotations

import codecs
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from . import api
from ._files.download import Downloaded, download
from ._files.workdir import OUTPUT_FOLDER
from ._job_input import JobInput, to_overrides
from ._link import log
from ._output import render
from ._text import count, format_bytes, printable
from .errors import (
    DamagedFile,
    IncompleteFetch,
    JobFailed,
    MusterError,
    NotFound,
    Unreachable,
    WaitTimeout,
)

if TYPE_CHECKING:
    from .client import Client

_FINAL_STATES = ("succeeded", "failed", "stopped")
_LONGEST_LINE = 1 << 20
_MAX_CONFLICTS_LISTED = 100
# Even `timeout=0` has to ask once.
_LEAST_WAIT_SECONDS = 2.0


@dataclass(frozen=True)
class Job:
    """From `Client.submit` or `Client.job`."""

    client: Client = field(repr=False, compare=False)
    id: str
    name: str
    sweep: Sweep | None = field(default=None, repr=False)

    def status(self) -> api.Job:
        """The job as it stands: its state, attempts, progress and so on."""
        return self.client._link.call(api.GetJobRequest(job=self.id), api.GetJobResponse).job

    @property
    def state(self) -> str:
        """One of: pending, running, succeeded, failed, stopped."""
        return self.status().state

    def root_cause(self) -> api.RootCause | None:
        """The first real failure of its latest attempt, if that has failed or is failing."""
        status = self.status()
        return status.root_cause if status.HasField("root_cause") else None

    def timeline(self) -> list[api.TimelineEvent]:
        """What has happened to it, oldest first."""
        return list(self.status().timeline)

    def goodput(self) -> float | None:
        """Its useful time over its allocated time, from 0 to 1; None before its first attempt."""
        status = self.status()
        return status.goodput.ratio if status.HasField("goodput") else None

    def why(self) -> api.Explanation:
        """Why it waits. Empty unless it is pending."""
        request = api.ExplainJobRequest(job=self.id)
        return self.client._link.call(request, api.ExplainJobResponse).explanation

    def watch(self, timeout: float | None = None) -> Iterator[api.Job]:
        """Yields the status now and after each change, the final one last.

        A slow reader skips to the latest. Raises WaitTimeout after `timeout` seconds.
        """
        link, now = self.client._link, time.monotonic()
        deadline = math.inf if timeout is None else now + timeout
        first_deadline = max(deadline, now + _LEAST_WAIT_SECONDS)
        latest = link.call(api.GetJobRequest(job=self.id), api.GetJobResponse, first_deadline).job
        yield latest
        if latest.state in _FINAL_STATES:
            return
        request = api.WatchJobRequest(job=self.id)
        try:
            for update in link.stream(lambda: request, api.WatchJobResponse, deadline):
                if update.job != latest:
                    latest = update.job
                    yield latest
                if latest.state in _FINAL_STATES:
                    return
        except Unreachable:
            if time.monotonic() < deadline:
                raise
        raise WaitTimeout(f"timed out: {_title(latest)} is still {latest.state}")

    def wait(self, timeout: float | None = None, *, check: bool = False) -> api.Job:
        """Returns the final status. With `check`, raises JobFailed unless it succeeded."""
        for latest in self.watch(timeout):
            final = latest
        if check and final.state != "succeeded":
            *_, last = follow(self.client, api.FollowJobRequest(job=self.id, quiet=True))
            error = JobFailed(f"{last.summary}\n{last.ending.failure}".rstrip())
            error.status = final
            raise error
        return final

    def stop(self, *, save: bool = True, wait: bool = True) -> api.Job:
        """Sends SIGTERM, or SIGKILL without `save`."""
        request = api.StopJobRequest(job=self.id, no_save=not save)
        latest = self.client._link.call(request, api.StopJobResponse).job
        return self.wait() if wait else latest

    @overload
    def logs(self, *, rank: int | None = None, follow: Literal[False] = False) -> str: ...
    @overload
    def logs(self, *, rank: int | None = None, follow: Literal[True]) -> Iterator[str]: ...
    def logs(self, *, rank: int | None = None, follow: bool = False) -> str | Iterator[str]:
        """What the ranks have written, with a prefix if there are several.

        With `follow`: its lines, without their ends, as they come and until the job has ended.
        """
        chunks = self.log_chunks(rank=rank, follow=follow)
        output = render(chunks, rank is not None, redraw_seconds=30 if follow else math.inf)
        text = codecs.iterdecode(output, "utf-8", "replace")
        return _split_lines(text) if follow else "".join(text)

    def log_chunks(
        self, *, rank: int | None = None, follow: bool = False
    ) -> Iterator[api.LogChunk]:
        """The same as bytes, exactly as they were written."""
        self._status_unless_collected("logs")
        reached: dict[tuple[int, int], api.LogPosition] = {}

        def request() -> api.Message:
            after = list(reached.values())
            return api.ReadLogsRequest(job=self.id, follow=follow, rank=rank, after=after)

        for response in self.client._link.stream(request, api.ReadLogsResponse):
            for chunk in response.chunks:
                reached[chunk.position.attempt, chunk.position.node_index] = chunk.position
                yield chunk

    def metrics(self) -> list[api.MetricSample]:
        """The numbers that it has reported so far, attempt by attempt."""
        self._status_unless_collected("metrics")
        pages = self.client._link.read_all(
            api.ReadMetricsRequest(job=self.id), api.ReadMetricsResponse
        )
        return [sample for page in pages for sample in page.samples]

    def files(self, *, attempt: int = 0, all: bool = False) -> list[api.FileEntry]:
        """What `fetch` would bring."""
        request = api.ListJobFilesRequest(job=self.id, attempt=attempt, all=all)
        pages = self.client._link.read_all(request, api.ListJobFilesResponse)
        return [entry for page in pages for entry in page.entries]

    def fetch(
        self,
        to: str | os.PathLike[str] | None = None,
        *,
        attempt: int = 0,
        all: bool = False,
        force: bool = False,
    ) -> Path:
        """Brings back the job's files, and returns their folder: by default muster-output/NAME-ID.

        `all` adds what `outputs` leaves out. Without `force`, only files that a fetch wrote are
        replaced. If some cannot be brought, the rest are, and then it raises DamagedFile or
        IncompleteFetch.
        """
        folder = Path(to) if to is not None else _inside(OUTPUT_FOLDER, f"{self.name}-{self.id}")
        # Before the listing, which would otherwise lack what a node delivers between the two.
        status = self._status_unless_collected("files")
        got = Downloaded([], {}, "")
        if entries := self.files(attempt=attempt, all=all):
            got = download(self.client._link, entries, folder, self.client._progress, force)
        if got.entries:
            size = format_bytes(sum(entry.size_bytes for entry in got.entries))
            what = (
                "the intact files" if got.damage else f"{count(len(got.entries), 'file')} ({size})"
            )
            log.info(f"fetched {what} into {printable(folder)}")
        _check_is_whole(status, attempt, folder, got)
        if status.state not in _FINAL_STATES:
            still = f"{_title(status)} is still {status.state}"
            log.warning(f"{still}: fetch brings what has been stored so far")
        elif not entries:
            log.warning(f"{_title(status)} left no files")
        return folder

    def delete_files(self) -> bool:
        """Deletes its logs, metrics and files, once it has ended. Returns whether it had any."""
        request = api.DeleteJobFilesRequest(job=self.id)
        return bool(self.client._link.call(request, api.DeleteJobFilesResponse).job_ids)

    def resubmit(
        self,
        *,
        resume: bool = False,
        overrides: Mapping[str, object] | None = None,
        request_id: str | None = None,
        wait_for_hardware: bool = False,
    ) -> Job:
        """Runs it again with the same files; with `resume`, from its last checkpoint."""
        given = JobInput(base_job=self.id, resume=resume, overrides=to_overrides(overrides))
        return self.client._queue(self.client._prepare(given, request_id, wait_for_hardware))

    def _status_unless_collected(self, wanted: str) -> api.Job:
        status = self.status()
        if status.collected:
            raise NotFound(
                f"the {wanted} of {_title(status)} have been deleted for their age or by "
                "`muster rm`; the coordinator's --retention says how long they stay"
            )
        return status


@dataclass(frozen=True)
class Sweep:
    """The jobs of one grid. From `Job.sweep` or `Client.sweep`."""

    client: Client = field(repr=False, compare=False)
    id: str
    name: str

    def jobs(self) -> list[Job]:
        """In the grid's order."""
        return [Job(self.client, job.id, job.name, self) for job in self.status()]

    def status(self) -> list[api.Job]:
        """In the grid's order. Each one's `sweep.values` is its point."""
        return self.client.jobs(sweep=self.id, limit=None)[::-1]

    def wait(self, timeout: float | None = None, *, check: bool = False) -> list[api.Job]:
        """Waits for all. With `check`, then raises JobFailed unless all succeeded."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        jobs = self.jobs()
        ended = [job.wait(deadline - time.monotonic()) for job in jobs]
        for job, final in zip(jobs, ended):
            if check and final.state != "succeeded":
                job.wait(check=True)
        return ended

    def stop(self, *, save: bool = True, wait: bool = True) -> list[api.Job]:
        request = api.StopJobRequest(job=self.id, no_save=not save)
        self.client._link.call(request, api.StopJobResponse)
        return self.wait() if wait else self.status()

    def fetch(
        self, to: str | os.PathLike[str] | None = None, *, all: bool = False, force: bool = False
    ) -> list[Path]:
        """Fetches each job into `to`/NAME or its default folder, and returns those.

        It goes on past a job that fails, and raises the first such error at the end.
        """
        folders: list[Path] = []
        failures: list[MusterError] = []
        for job in self.jobs():
            try:
                folders.append(job.fetch(member_folder(to, job), all=all, force=force))
            except Unreachable:
                raise
            except MusterError as error:
                failures.append(error)
        for later in failures[1:]:
            log.warning(str(later))
        if failures:
            raise failures[0]
        return folders

    def delete_files(self) -> list[str]:
        """As for a job, once all have ended. Returns the ids of those that had any."""
        request = api.DeleteJobFilesRequest(job=self.id)
        return list(self.client._link.call(request, api.DeleteJobFilesResponse).job_ids)


def follow(client: Client, request: api.FollowJobRequest) -> Iterator[api.FollowJobResponse]:
    """The coordinator's words on a job or a sweep. Nothing is said twice, even after a break."""
    for news in client._link.stream(lambda: request, api.FollowJobResponse):
        request.job = news.id
        if news.HasField("bookmark"):
            request.bookmark.CopyFrom(news.bookmark)
        yield news
        if news.HasField("ending"):
            return


def _check_is_whole(job: api.Job, attempt: int, folder: Path, got: Downloaded) -> None:
    number = attempt or len(job.attempts)
    has_attempt = 0 < number <= len(job.attempts)
    nodes = list(job.attempts[number - 1].nodes_with_unstored_files) if has_attempt else []
    lines = [got.damage] if got.damage else []
    if nodes:
        lines.append(
            f"some of the job's files are still only on {'node' if len(nodes) == 1 else 'nodes'} "
            f"{printable(', '.join(nodes))}; a node delivers them when it is back, so fetch again "
            "then"
        )
    conflicts = sorted(got.conflicts.items())
    if conflicts:
        lines.append(
            f"kept {count(len(conflicts), 'local file')} that fetch did not write, or that changed "
            "since; choose another folder, or replace files with --force:"
        )
    for path, remark in conflicts[:_MAX_CONFLICTS_LISTED]:
        lines.append(f"  {printable(path)} ({remark})" if remark else f"  {printable(path)}")
    if len(conflicts) > _MAX_CONFLICTS_LISTED:
        lines.append(f"  and {len(conflicts) - _MAX_CONFLICTS_LISTED} more")
    if not lines:
        return
    message = f"{printable(folder)} lacks files of {_title(job)}: " + "\n".join(lines)
    if got.damage:
        raise DamagedFile(message)
    error = IncompleteFetch(message)
    error.folder = folder
    error.conflicts = [folder / os.fsdecode(path) for path, _ in conflicts]
    error.nodes_with_unstored_files = nodes
    raise error


def member_folder(to: str | os.PathLike[str] | None, job: Job) -> Path | None:
    return None if to is None else _inside(to, job.name)


def _inside(folder: str | os.PathLike[str], name: str) -> Path:
    if Path(name).name != name or name == "..":
        raise DamagedFile(f"the job's name {printable(name)} leads out of its folder")
    return Path(folder, name)


def _title(job: api.Job) -> str:
    return f"job {job.id} ({job.name})"


def _split_lines(pieces: Iterator[str]) -> Iterator[str]:
    held = ""
    for piece in pieces:
        *lines, held = (held + piece).split("\n")
        yield from (line.removesuffix("\r") for line in lines)
        if len(held) > _LONGEST_LINE:
            yield held
            held = ""
    if held:
        yield held
