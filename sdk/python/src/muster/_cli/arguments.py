"""The command line, which is the `muster` program's for the same commands."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from .. import __version__, api
from .._job_input import field_path, utf8
from .._text import is_utf8, printable, quoted
from ..errors import InvalidRequest

_FIELD_FLAGS = [
    ("--name", "NAME", "name", "what to call the job (default: its script's name)"),
    ("--gpus", "N|all|MIN-MAX", "resources.gpus", "GPUs in all, one rank each"),
    ("--nodes", "N", "resources.nodes", "spread it over exactly this many nodes"),
    ("--procs", "N", "resources.procs", "ranks of a CPU job"),
    ("--precision", "A,B", "precision", "acceptable ones, best first: bf16, fp16, fp32"),
    ("--queue", "NAME", "queue", "whose share it uses (default: default)"),
    ("--priority", "N", "priority", "higher ones start first"),
    ("--restarts", "N", "restarts", "new attempts after its own failures"),
    ("--time-limit", "DURATION", "time_limit", "stop it after running this long"),
    ("--checkpoint-dir", "DIR", "checkpoint_dir", "where it saves: in the workdir, or absolute"),
    ("--resume-command", "LINE", "resume_command", "what to run instead, once it has saved"),
    ("--after", "JOB", "after.+", "start once this has succeeded; may be repeated"),
]
_LARGEST_NUMBER = 1_000_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidRequest(f"{printable(message)}; see `{self.prog} --help`")


def parse(words: Sequence[str]) -> argparse.Namespace:
    dashes = words.index("--") if "--" in words else len(words)
    parser = _make_parser()
    arguments, stray = parser.parse_known_args(words[:dashes])
    arguments.command = list(words[dashes + 1 :])
    if stray:
        hint = "; a command goes after `--`" if arguments.action == "run" else ""
        parser.error(f"not expected: {' '.join(stray)}{hint}")
    if arguments.command and arguments.action != "run":
        parser.error("this command takes nothing after `--`")
    return arguments


def _make_parser() -> _Parser:
    parser = _Parser(
        prog="python -m muster",
        description="Runs training jobs on a Muster cluster. The `muster` program does more.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"muster {__version__}")
    _add_config(parser, default=None)
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")

    def add(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        epilog = f"example: {parser.prog} {name} {example}"
        command = actions.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        _add_config(command, default=argparse.SUPPRESS)
        return command

    run = add("run", "run a job, follow it, and exit with its code", "--gpus 2 -- python train.py")
    _add_job_flags(run)

    logs = add("logs", "print what a job's ranks wrote", "train -f --rank 0")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    logs.add_argument("--rank", type=_number, metavar="N", help="only this rank, without a prefix")
    logs.add_argument(
        "-o", "--output", type=str.lower, choices=["json", "text"], help="json: a LogChunk a line"
    )

    fetch = add("fetch", "bring back a job's outputs and checkpoints", "train --to results")
    fetch.add_argument("--to", type=_text, metavar="DIR", help="default: muster-output/NAME-ID")
    fetch.add_argument(
        "--attempt",
        type=_number,
        default=0,
        metavar="N",
        help="the files as this attempt left them",
    )
    fetch.add_argument("--all", action="store_true", help="also what the job's `outputs` leave out")
    fetch.add_argument(
        "--force", action="store_true", help="also replace files that fetch did not write"
    )
    for command in (logs, fetch):
        command.add_argument("job", metavar="JOB", help="an id, or the name of the newest")
    return parser


def _add_config(parser: argparse.ArgumentParser, default: object) -> None:
    summary = "the cluster (default: $MUSTER_CONFIG, or ~/.config/muster/config.yaml)"
    parser.add_argument("--config", type=_text, default=default, metavar="FILE", help=summary)


def _add_job_flags(run: argparse.ArgumentParser) -> None:
    def add_override(
        flag: str, metavar: str, summary: str, split: Callable[[str], tuple[list[str], str]]
    ) -> None:
        def to_override(text: str) -> api.Override:
            try:
                path, value = split(text)
                utf8(text, "the value")
            except InvalidRequest as error:
                raise argparse.ArgumentTypeError(error) from None
            return api.Override(path=path, value=value, literal=flag != "--set", origin=flag)

        run.add_argument(
            flag, type=to_override, action="append", dest="overrides", metavar=metavar, help=summary
        )

    def at(field: str) -> Callable[[str], tuple[list[str], str]]:
        return lambda text: (field.split("."), text)

    def variable(text: str) -> tuple[list[str], str]:
        name, value = _key_and_value(text) if "=" in text else (text, _own_variable(text))
        return ["env", name], value

    def any_field(text: str) -> tuple[list[str], str]:
        field, value = _key_and_value(text)
        return field_path(field), value

    def secret(text: str) -> tuple[list[str], str]:
        # What is not a name may well be a value, so it is never repeated.
        if not re.fullmatch("[A-Za-z0-9_]+", text):
            raise InvalidRequest("must be only the secret's name, of letters, digits and _")
        return ["secrets", "+"], text

    run.usage = "%(prog)s [JOB.yaml] [OPTIONS] [-- COMMAND...]"
    run.set_defaults(overrides=[])
    run.add_argument("file", nargs="?", metavar="JOB.yaml", help="a job file; flags override it")
    for flag, metavar, field, summary in _FIELD_FLAGS:
        add_override(flag, metavar, summary, at(field))
    add_override(
        "--env",
        "NAME[=VALUE]",
        "a variable for every rank, by default yours; may be repeated",
        variable,
    )
    add_override(
        "--set", "a.b=VALUE", "any other field of the job file; may be repeated", any_field
    )
    add_override("--secret", "NAME", "give the ranks this secret; may be repeated", secret)
    run.add_argument("--workdir", type=_text, metavar="DIR", help="to send (default: this one)")
    run.add_argument(
        "--wait-for-hardware", action="store_true", help="queue it even if no node could run it"
    )


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, not {quoted(text)}")
    return key, value


def _own_variable(name: str) -> str:
    """As the `env` value that the node does not expand."""
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,255}", name):
        raise InvalidRequest(f"must be NAME=VALUE or a variable's NAME, not {quoted(name)}")
    if name not in os.environ:
        raise InvalidRequest(
            f"names {name}, which is not set here; export it, or give {name}=VALUE"
        )
    # The value may be a token, so it is not repeated.
    if not is_utf8(os.environ[name]):
        raise InvalidRequest(f"names {name}, whose value is not UTF-8")
    return os.environ[name].replace("$", "$$")


def _text(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or int(text) > _LARGEST_NUMBER:
        raise argparse.ArgumentTypeError(f"must be from 0 to {_LARGEST_NUMBER}, not {quoted(text)}")
    return int(text)
