"""The entry point of the SDK."""

from __future__ import annotations

import dataclasses
import os
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path

from . import _config, _job_input, api
from ._files.job_files import JobFiles
from ._files.progress import ProgressCallback
from ._job_input import JobInput, Spec
from ._link import Link, log
from ._text import quoted
from .errors import ConfigError, InvalidJob, InvalidRequest, JobNotFound, SecretNotFound
from .jobs import Job, Sweep

_PAGE_SIZE = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class Client:
    """A connection to one cluster. Thread-safe, but not to be used across a fork.

    With no arguments it reads the file that MUSTER_CONFIG names, or else
    ~/.config/muster/config.yaml. `ca` is a PEM certificate, or the path of one.

    Times are in seconds. `timeout` is the deadline of each call. Calls are repeated for
    `connect_patience` while the coordinator has never answered, and for `patience` once it has.
    `progress` gets the activity (hashing, uploading or fetching) and its bytes so far and in all,
    possibly on another thread.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        ca: str | bytes | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        connect_patience: float = 2,
        patience: float = 300,
        progress: ProgressCallback | None = None,
    ) -> None:
        if not (timeout > 0 and connect_patience >= 0 and patience >= 0):
            raise ConfigError("`timeout` must be above 0, and each patience at least 0")
        if address is None and token is None and ca is None:
            path = _config.default_config() if config is None else Path(config).expanduser()
            connection = _config.load_connection(path)
        elif address is None or token is None or ca is None or config is not None:
            raise ConfigError("give all of address, token and ca, or else only `config=FILE`")
        else:
            fix = "take it from the coordinator's admin.yaml"
            connection = _config.checked_connection(address, token, _config.read_ca(ca), fix)
        self._link = Link(connection, timeout, connect_patience, patience)
        self._progress = progress

    def __repr__(self) -> str:
        return f"Client({self._link.address!r})"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. Jobs go on."""
        self._link.close()

    def submit(
        self,
        spec: Spec,
        *,
        workdir: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, object] | None = None,
        request_id: str | None = None,
        wait_for_hardware: bool = False,
    ) -> Job:
        """Uploads a job's files and queues it. Of a sweep it returns the first; see `Job.sweep`.

        `spec` is a job file's path, or its content as a dict. Unless a workdir is named, a file
        sends the current folder, as the `muster` program does, and a dict sends none. `overrides`
        has keys such as "resources.gpus". A repeat with the same `request_id` returns the first
        job.
        """
        given = _describe(spec, workdir, overrides)
        return self._queue(self._prepare(given, request_id, wait_for_hardware))

    def plan(
        self,
        spec: Spec,
        *,
        workdir: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, object] | None = None,
        wait_for_hardware: bool = False,
    ) -> api.PlanJobResponse:
        """Where the job would run, in which precision and why. Changes nothing."""
        given = _describe(spec, workdir, overrides)
        parsed = self._parse(given)
        JobFiles(self._link, given, parsed)  # For its errors, warnings and findings.
        return self._plan(parsed.spec, wait_for_hardware)

    def job(self, job: str) -> Job:
        """By id, or by name, which means the newest of that name."""
        request = api.GetJobRequest(job=_job_input.utf8(job, "the job's name"))
        return self._handle(self._link.call(request, api.GetJobResponse).job)

    def sweep(self, sweep: str) -> Sweep:
        """By id, or by name, which means the newest of that name."""
        members = self.jobs(sweep=sweep, limit=1) if sweep else []
        if not members:
            raise JobNotFound(f"there is no sweep {quoted(sweep)}")
        return Sweep(self, members[0].sweep.id, members[0].sweep.name)

    def jobs(
        self,
        *,
        state: str | Sequence[str] = (),
        name: str = "",
        tags: Mapping[str, str] | None = None,
        sweep: str = "",
        queue: str = "",
        user: str = "",
        limit: int | None = None,
    ) -> list[api.Job]:
        """The status of each job that matches, newest first."""
        if limit is not None and limit < 0:
            raise InvalidRequest("`limit` must be at least 0, or None for all")
        if tags is not None and not isinstance(tags, Mapping):
            raise InvalidRequest('`tags` must be a mapping, as in {"team": "vision"}')
        states = [state] if isinstance(state, str) else state
        request = api.ListJobsRequest(
            states=states, name=name, tags=tags, sweep=sweep, queue=queue, owner=user
        )
        return list(self._list_jobs(request, limit).jobs)

    def nodes(self, *, state: str = "", labels: Mapping[str, str] | None = None) -> list[api.Node]:
        """The nodes that match, by name."""
        request = api.ListNodesRequest(page_size=_PAGE_SIZE, state=state, labels=labels)
        found: list[api.Node] = []
        while True:
            page = self._link.call(request, api.ListNodesResponse)
            found += page.nodes
            request.page_token = page.next_page_token
            if not request.page_token:
                return found

    def queues(self) -> api.ListQueuesResponse:
        """Each queue's quota and its use, each user's fair share, and the pools."""
        return self._link.call(api.ListQueuesRequest(), api.ListQueuesResponse)

    def usage(
        self,
        *,
        by: str | Sequence[str] = (),
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
    ) -> api.GetUsageResponse:
        """GPU-hours by "user", "queue", "model" and "precision", or by those of them in `by`.

        A timedelta counts back from now, and a datetime without a zone is local.
        """
        request = api.GetUsageRequest(
            by=[by] if isinstance(by, str) else by,
            since=_timestamp(since, "since"),
            until=_timestamp(until, "until"),
        )
        return self._link.call(request, api.GetUsageResponse)

    def history(self, *, since: datetime | timedelta | None = None) -> api.ExportHistoryResponse:
        """The nodes and the finished GPU jobs, as the texts of two files for `muster simulate`."""
        request = api.ExportHistoryRequest(since=_timestamp(since, "since"))
        parts = self._link.read_all(request, api.ExportHistoryResponse)
        return api.ExportHistoryResponse(
            fleet="".join(part.fleet for part in parts),
            trace="".join(part.trace for part in parts),
            jobs=sum(part.jobs for part in parts),
        )

    def reload(self) -> list[str]:
        """Has the coordinator apply its config file. Returns the settings that need a restart."""
        response = self._link.call(api.ReloadConfigRequest(), api.ReloadConfigResponse)
        return list(response.needs_restart)

    def secrets(self) -> list[str]:
        """The names of the user's secrets. No call returns a value."""
        response = self._link.call(api.ListSecretsRequest(), api.ListSecretsResponse)
        return [secret.name for secret in response.secrets]

    def set_secret(self, name: str, value: str | bytes) -> None:
        data = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
        self._link.call(api.SetSecretRequest(name=name, value=data), api.SetSecretResponse)

    def delete_secret(self, name: str) -> None:
        # If it is there now, it is no error that a repeated call finds it gone.
        existed = name in self.secrets()
        try:
            self._link.call(api.DeleteSecretRequest(name=name), api.DeleteSecretResponse)
        except SecretNotFound:
            if not existed:
                raise

    def _prepare(
        self, given: JobInput, request_id: str | None, wait_for_hardware: bool
    ) -> api.SubmitJobRequest:
        """Has the job checked, and uploads its files."""
        parsed = self._parse(given)
        files = JobFiles(self._link, given, parsed)
        # A refusal should come before the upload; but a repeated request must get its first answer.
        if not request_id:
            self._plan(parsed.spec, wait_for_hardware, check_only=True)
        files.upload(self._progress)
        return api.SubmitJobRequest(
            spec=parsed.spec,
            request_id=request_id or uuid.uuid4().hex,
            wait_for_hardware=wait_for_hardware,
        )

    def _queue(self, submission: api.SubmitJobRequest) -> Job:
        response = self._link.call(submission, api.SubmitJobResponse)
        for note in response.notes:
            log.warning(note)
        return self._handle(response.job)

    def _parse(self, given: JobInput) -> api.ParseJobResponse:
        try:
            return self._link.call(given.to_request(), api.ParseJobResponse)
        except InvalidJob as error:
            # A dict has no lines.
            name = _job_input.DICT_NAME
            error.args = (str(error).replace(f"{name}, line 1:", f"{name}:", 1),)
            raise

    def _plan(
        self, spec: api.JobSpec, wait_for_hardware: bool, check_only: bool = False
    ) -> api.PlanJobResponse:
        request = api.PlanJobRequest(
            spec=spec, wait_for_hardware=wait_for_hardware, check_only=check_only
        )
        known = [given for given in spec.inputs if given.tree or given.source or given.url]
        del request.spec.inputs[:]  # Those that are yet to be uploaded have no digest.
        request.spec.inputs.extend(known)
        return self._link.call(request, api.PlanJobResponse)

    def _list_jobs(self, request: api.ListJobsRequest, limit: int | None) -> api.ListJobsResponse:
        found = api.ListJobsResponse()
        while wanted := _PAGE_SIZE if limit is None else min(limit - len(found.jobs), _PAGE_SIZE):
            request.page_size = wanted
            page = self._link.call(request, api.ListJobsResponse)
            found.jobs.extend(page.jobs)
            found.next_page_token = request.page_token = page.next_page_token
            if not page.next_page_token:
                break
        return found

    def _handle(self, job: api.Job) -> Job:
        sweep = Sweep(self, job.sweep.id, job.sweep.name) if job.sweep.id else None
        return Job(self, job.id, job.name, sweep)


def _timestamp(moment: object, what: str) -> dict[str, int] | None:
    if moment is None:
        return None
    if isinstance(moment, timedelta) and moment >= timedelta():
        elapsed = datetime.now(timezone.utc) - _EPOCH - moment
    elif isinstance(moment, datetime):
        # The first and the last year have no local zone, and no job.
        is_local = moment.tzinfo is None and 1970 <= moment.year < 9999
        zoned = moment.astimezone() if is_local else moment
        elapsed = zoned.replace(tzinfo=zoned.tzinfo or timezone.utc) - _EPOCH
    else:
        raise InvalidRequest(f"`{what}` must be a datetime, or a timedelta that says how long ago")
    return {"seconds": max(elapsed // timedelta(seconds=1), 0)}


def _describe(
    spec: Spec, workdir: str | os.PathLike[str] | None, overrides: Mapping[str, object] | None
) -> JobInput:
    return dataclasses.replace(
        _job_input.from_spec(spec),
        workdir=None if workdir is None else Path(workdir).expanduser(),
        overrides=_job_input.to_overrides(overrides),
    )
