"""`run`, `logs` and `fetch`, with the exit codes of the `muster` program."""

from __future__ import annotations

import argparse
import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import json_format

from .. import _job_input, api, errors
from .._link import log
from .._output import OutputLines
from ..client import Client
from .arguments import parse
from .display import STDOUT, Display, has_colour
from .follow import Follower

_USAGE = "give a job file, or a command after `--`, as in: python -m muster run -- python train.py"


def main(words: Sequence[str]) -> int:
    display = Display()
    log.addHandler(display)
    log.setLevel(logging.INFO)
    try:
        arguments = parse(words)
        return {"run": _run, "logs": _logs, "fetch": _fetch}[arguments.action](arguments, display)
    except errors.MusterError as error:
        display.show_status("")
        display.say(str(error), label="error:")
        return _exit_code(error)


def _exit_code(error: errors.MusterError) -> int:
    if isinstance(error, errors.InvalidRequest):
        return 2
    if isinstance(error, errors.NoCapableNode):
        return 3
    return 4 if isinstance(error, (errors.Unreachable, errors.NotAllowed)) else 1


def _connect(arguments: argparse.Namespace, display: Display) -> Client:
    return Client(config=arguments.config, progress=display.show_transfer)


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
    if arguments.secrets:
        names = json.dumps(arguments.secrets)
        given.overrides.append(api.Override(path=["secrets"], value=names, origin="--secret"))
    client = _connect(arguments, display)
    submission = client._prepare(given, None, arguments.wait_for_hardware)
    follower = Follower(display)
    follower.catch_signals()
    job = client._queue(submission)
    code = follower.follow(job)
    if job.files():
        display.say(f"`python -m muster fetch {job.id}` brings back its files")
    return code


def _logs(arguments: argparse.Namespace, display: Display) -> int:
    job = _connect(arguments, display).job(arguments.job)
    chunks = job.log_chunks(rank=arguments.rank, follow=arguments.follow)
    lines = OutputLines(arguments.rank is not None, is_dim=has_colour(STDOUT))
    try:
        for data in map(_json_line, chunks) if arguments.output == "json" else lines.render(chunks):
            display.output(data)
    except BrokenPipeError:
        raise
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
    _connect(arguments, display).job(arguments.job).fetch(arguments.to, attempt=arguments.attempt)
    return 0
