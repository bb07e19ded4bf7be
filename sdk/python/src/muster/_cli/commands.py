"""The commands, with the flags and exit codes of the `muster` program.

The coordinator words what they say of jobs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import _job_input, api, errors
from .._link import log
from .._text import printable
from ..client import Client
from ..jobs import Job, Sweep, follow, member_folder
from .arguments import NEW_JOB, PROGRAM, command, flag, key_and_value, number, parse, path, utf8
from .display import Display
from .follow import Follower
from .time_zone import utc_offsets

_FOLLOWER_PATIENCE = 3600
_USAGE = f"give a job file, or a command after `--`, as in: {PROGRAM} run -- python train.py"
_DISK_FULL = (
    "the full disk is the coordinator's, not this machine's; running jobs go on, so try again once "
    "its operator has made room"
)
_JOB = flag("job", "JOB", "an id, or a name, which means the newest")
_OUTPUT = flag(
    "-o,--output", "json", "print the API's message", type=str.lower, choices=["json", "text"]
)

_display = Display()


def main(words: Sequence[str]) -> int:
    log.addHandler(_display)
    log.setLevel(logging.INFO)
    try:
        arguments = parse(words)
        return int(arguments.handler(arguments))
    except BrokenPipeError:
        return 0  # Its reader has seen enough.
    except errors.MusterError as error:
        return _report(error)


def _report(error: errors.MusterError) -> int:
    """Returns the exit code."""
    _display.show_status("")
    _display.say(str(error), label="error:")
    if isinstance(error, errors.DiskFull):
        _display.say(_DISK_FULL, label="hint:")
    if isinstance(error, errors.InvalidRequest) and error.reason != "AMBIGUOUS_NAME":
        return 2
    if isinstance(error, errors.NoCapableNode):
        return 3
    return 4 if isinstance(error, (errors.Unreachable, errors.NotAllowed)) else 1


def _connect(arguments: Namespace, patience: float = 300) -> Client:
    return Client(config=arguments.config, patience=patience, progress=_display.show_transfer)


def _audience() -> api.Audience:
    return api.Audience(program=PROGRAM, time_zone=utc_offsets())


def _find(client: Client, name: str) -> Job | Sweep:
    (found,) = follow(client, api.FollowJobRequest(job=name, quiet=True, timeout={"seconds": 0}))
    try:
        return client.job(found.id)
    except errors.JobNotFound:
        return client.sweep(found.id)


def _find_one_job(client: Client, name: str) -> Job:
    if isinstance(found := _find(client, name), Job):
        return found
    raise errors.InvalidRequest(
        f"this command takes one job, and {name} is a sweep; name one of its jobs, such as "
        f"{found.name}-1, which `{PROGRAM} status {name}` lists"
    )


def _read_job(arguments: Namespace) -> _job_input.JobInput:
    if not (arguments.file or arguments.command or arguments.overrides):
        raise errors.InvalidRequest(_USAGE)
    given = _job_input.JobInput(file_name="the command line")
    return dataclasses.replace(
        _job_input.from_file(arguments.file, _USAGE) if arguments.file else given,
        overrides=arguments.overrides,
        command=arguments.command,
        workdir=arguments.workdir and Path(arguments.workdir),
        ships_current_folder=True,
    )


@contextlib.contextmanager
def _blaming_the_job() -> Iterator[None]:
    """A job that names a missing secret or job is an invalid one."""
    try:
        yield
    except (errors.JobNotFound, errors.SecretNotFound) as error:
        raise errors.InvalidJob(str(error)) from None


@command("run a job, follow it, and exit with its code", "--gpus 2 -- python train.py", *NEW_JOB)
def run(arguments: Namespace) -> int:
    given, client = _read_job(arguments), _connect(arguments, _FOLLOWER_PATIENCE)
    with _blaming_the_job():
        submission = client._prepare(given, None, arguments.wait_for_hardware)
        follower = Follower(_display, _audience(), submission.spec.HasField("sweep"))
        job = client._queue(submission)
    return follower.follow(job)


@command(
    "queue a job and print its id",
    "job.yaml",
    *NEW_JOB,
    flag("--request-id", "ID", "a repeat with this id queues nothing new", type=utf8),
)
def submit(arguments: Namespace) -> int:
    given, client = _read_job(arguments), _connect(arguments)
    with _blaming_the_job():
        submission = client._prepare(given, arguments.request_id, arguments.wait_for_hardware)
        submission.audience.CopyFrom(_audience())
        _display.show(client._link.call(submission, api.SubmitJobResponse).printout)
    return 0


@command(
    "list jobs, newest first",
    "--state running --tag team=nlp",
    _OUTPUT,
    flag("--state", "A,B", "pending, running, succeeded, failed or stopped", action="append"),
    flag("--name", "NAME", "only jobs of this name"),
    flag("--sweep", "SWEEP", "only this sweep's jobs, with their values and metrics"),
    flag("--queue", "NAME", "only this queue's jobs"),
    flag("--user", "NAME", "only this user's jobs"),
    flag("--tag", "K=V", "only jobs with this tag", type=key_and_value, action="append"),
    flag("--limit", "N", "at most this many; 0 for all (default: 50; all in JSON)", type=number),
)
def jobs(arguments: Namespace) -> int:
    client = _connect(arguments)
    wanted = api.ListJobsRequest(
        states=[state for given in arguments.state or () for state in given.lower().split(",")],
        name=arguments.name,
        sweep=arguments.sweep,
        queue=arguments.queue,
        owner=arguments.user,
        tags=dict(arguments.tag or ()),
    )
    if arguments.output == "json":
        _display.show_json(client._list_jobs(wanted, arguments.limit or None))
        return 0
    request = api.ShowJobsRequest(filter=wanted, limit=arguments.limit, audience=_audience())
    for part in client._link.read_all(request, api.ShowJobsResponse):
        _display.show(part.printout)
    return 0


@command("show a job, why it failed and its timeline, or a sweep's jobs", "train", _JOB, _OUTPUT)
def status(arguments: Namespace) -> int:
    client = _connect(arguments)
    if arguments.output == "json":
        found = _find(client, arguments.job).status()
        _display.show_json(api.ListJobsResponse(jobs=found) if isinstance(found, list) else found)
        return 0
    request = api.ShowStatusRequest(job=arguments.job, audience=_audience())
    for part in client._link.read_all(request, api.ShowStatusResponse):
        _display.show(part.printout)
    return 0


@command("say why a job is waiting", "train", _JOB, _OUTPUT)
def why(arguments: Namespace) -> int:
    client, audience = _connect(arguments), None if arguments.output == "json" else _audience()
    request = api.ExplainJobRequest(job=_find_one_job(client, arguments.job).id, audience=audience)
    response = client._link.call(request, api.ExplainJobResponse)
    _display.show(response.printout) if audience else _display.show_json(response)
    return 0


@command(
    "print what a job's ranks wrote",
    "train -f --rank 0",
    _JOB,
    _OUTPUT,
    flag("-f,--follow", "", "go on until the job ends"),
    flag("--rank", "N", "only this rank, without a prefix", type=number),
)
def logs(arguments: Namespace) -> int:
    client = _connect(arguments, _FOLLOWER_PATIENCE) if arguments.follow else _connect(arguments)
    job = _find_one_job(client, arguments.job)
    chunks = job.log_chunks(rank=arguments.rank, follow=arguments.follow)
    if arguments.output == "json":
        for chunk in chunks:
            _display.show_json(chunk, on_one_line=True)
    else:
        _display.show_output(chunks, shows_one_rank=arguments.rank is not None)
    return 0


@command(
    "let a job, or all of a sweep's, save and end",
    "train",
    _JOB,
    flag("--no-save", "", "kill it at once"),
    flag("--no-wait", "", "return before it has ended"),
)
def stop(arguments: Namespace) -> int:
    client, name = _connect(arguments), arguments.job
    request = api.StopJobRequest(job=name, check_only=True)
    first = client._link.call(request, api.StopJobResponse).job
    # By id, or a retry could stop a newer job of the same name.
    meant = first.sweep.id if name in (first.sweep.id, first.sweep.name) else first.id
    request = api.StopJobRequest(job=meant, no_save=arguments.no_save, audience=_audience())
    response = client._link.call(request, api.StopJobResponse)
    _display.show(response.printout)
    if response.ended or not arguments.no_wait:
        *_, last = follow(client, api.FollowJobRequest(job=meant, audience=_audience(), quiet=True))
        _display.show(last.ending.table)
        _display.say(last.summary)
    return 0


@command(
    "bring back a job's outputs and checkpoints",
    "train --to results",
    _JOB,
    flag("--to", "DIR", "where to (default: muster-output/NAME-ID)", type=path),
    flag("--attempt", "N", "the files as this attempt left them", type=number, default=0),
    flag("--all", "", "also what the job's `outputs` leave out"),
    flag("--force", "", "also replace files that fetch did not write"),
)
def fetch(arguments: Namespace) -> int:
    found = _find(_connect(arguments), arguments.job)
    options = {"attempt": arguments.attempt, "all": arguments.all, "force": arguments.force}
    if isinstance(found, Job):
        found.fetch(arguments.to, **options)
        return 0
    code = 0
    for job in found.jobs():
        try:
            job.fetch(member_folder(arguments.to, job), **options)
        except errors.Unreachable:
            raise
        except errors.MusterError as error:
            code = _report(error)
    return code


@command(
    "print a link that signs a browser in to the dashboard",
    "my-job",
    flag("job", "JOB", "open this job's page", nargs="?"),
    flag("--url", "URL", "where you reach the dashboard, if through a tunnel or a proxy"),
)
def dashboard(arguments: Namespace) -> int:
    if arguments.url and not re.fullmatch("https?://[^ #?]*", arguments.url):
        raise errors.InvalidRequest("--url must be an address such as https://localhost:8443")
    client = _connect(arguments)
    page = f"/jobs/{_find_one_job(client, arguments.job).id}" if arguments.job else "/"
    link = client._link.call(api.CreateSignInCodeRequest(), api.CreateSignInCodeResponse)
    base = arguments.url.removesuffix("/") if arguments.url else link.url
    # In the fragment, which browsers send to no server and no proxy's log.
    _display.output(printable(f"{base}/#{page}?code={link.code}").encode() + b"\n")
    remark = f"this link signs one browser in as you, within {link.valid_seconds // 60} minutes"
    if link.loopback and not arguments.url:
        remark += "; from another machine than the coordinator's, forward its port first"
    _display.say(remark)
    return 0
