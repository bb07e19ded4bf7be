"""`run`, `logs` and `fetch`, with the exit codes of the `muster` program."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import json_format

from .. import _job_input, api, errors
from .._link import log
from ..client import Client
from ..jobs import Job, Sweep, member_folder
from .arguments import parse
from .display import Display
from .follow import Follower

_USAGE = "give a job file, or a command after `--`, as in: python -m muster run -- python train.py"
_DISK_FULL = (
    "the full disk is the coordinator's, not this machine's; running jobs go on, so try again once "
    "its operator has made room"
)


def main(words: Sequence[str]) -> int:
    display = Display()
    log.addHandler(display)
    log.setLevel(logging.INFO)
    try:
        arguments = parse(words)
        return {"run": _run, "logs": _logs, "fetch": _fetch}[arguments.action](arguments, display)
    except errors.MusterError as error:
        return _report(error, display)


def _report(error: errors.MusterError, display: Display) -> int:
    """Returns the exit code."""
    display.show_status("")
    display.say(str(error), label="error:")
    if isinstance(error, errors.DiskFull):
        display.say(_DISK_FULL, label="hint:")
    if isinstance(error, errors.InvalidRequest):
        return 2
    if isinstance(error, errors.NoCapableNode):
        return 3
    return 4 if isinstance(error, (errors.Unreachable, errors.NotAllowed)) else 1


def _connect(arguments: argparse.Namespace, display: Display) -> Client:
    follows = arguments.action == "run" or getattr(arguments, "follow", False)
    patience = 3600 if follows else 300
    return Client(config=arguments.config, patience=patience, progress=display.show_transfer)


def _run(arguments: argparse.Namespace, display: Display) -> int:
    if not (arguments.file or arguments.command or arguments.overrides):
        raise errors.InvalidRequest(_USAGE)
    given = _job_input.JobInput(file_name="the command line")
    if arguments.file:
        given = _job_input.from_file(arguments.file, _USAGE)
    given = dataclasses.replace(
        given,
        overrides=arguments.overrides,
        command=arguments.command,
        workdir=arguments.workdir and Path(arguments.workdir),
        ships_current_folder=True,
    )
    client = _connect(arguments, display)
    try:
        submission = client._prepare(given, None, arguments.wait_for_hardware)
        follower = Follower(display, is_sweep=submission.spec.HasField("sweep"))
        job = client._queue(submission)
    except (errors.JobNotFound, errors.SecretNotFound) as error:
        raise errors.InvalidJob(str(error)) from None
    code = follower.follow(job)
    with contextlib.suppress(errors.MusterError):  # A hint is not worth the job's exit code.
        if job.sweep or job.files():
            display.say(f"`python -m muster fetch {(job.sweep or job).id}` brings back its files")
    return code


def _find(client: Client, name: str) -> Job | Sweep:
    """A job file often runs alone first, and gets its `sweep` later under the same name."""
    members = client.jobs(sweep=_job_input.utf8(name, "JOB"), limit=1) if name else []
    try:
        job = client.job(name)
    except errors.JobNotFound:
        if not members:
            raise
    else:
        if not members or job.id == name:
            return job
        if job.status().submit_time.ToDatetime() >= members[0].submit_time.ToDatetime():
            return job
    return client.sweep(members[0].sweep.id)


def _logs(arguments: argparse.Namespace, display: Display) -> int:
    found = _find(_connect(arguments, display), arguments.job)
    if isinstance(found, Sweep):
        raise errors.InvalidRequest(
            f"{found.name} is a sweep; name one of its jobs, such as {found.name}-1"
        )
    chunks = found.log_chunks(rank=arguments.rank, follow=arguments.follow)
    try:
        if arguments.output == "json":
            for chunk in chunks:
                display.output(_json_line(chunk))
        else:
            display.show_output(chunks, shows_one_rank=arguments.rank is not None)
    except BrokenPipeError:
        pass  # Its reader has seen enough.
    except OSError as error:
        raise errors.FileError(f"cannot write the output: {error.strerror}") from None
    return 0


def _json_line(chunk: api.LogChunk) -> bytes:
    fields = json_format.MessageToDict(chunk, preserving_proto_field_name=True)
    # The option that prints zeros has a different name in different versions of protobuf.
    position = {"attempt": 0, "node_index": 0, "offset": "0", **fields.get("position", {})}
    fields = {"data": "", "rank": 0, "world_size": 0, **fields, "position": position}
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def _fetch(arguments: argparse.Namespace, display: Display) -> int:
    found = _find(_connect(arguments, display), arguments.job)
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
            code = _report(error, display)
    return code
