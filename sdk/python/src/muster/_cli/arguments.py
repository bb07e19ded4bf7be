"""Turns declarations of commands into a command line, which is the `muster` program's."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from .. import __version__, api
from .._job_input import field_path
from .._text import is_utf8, printable, quoted
from ..errors import InvalidRequest

PROGRAM = "python -m muster"
_LARGEST_NUMBER = 1_000_000

Flag = Callable[[argparse.ArgumentParser], object]
_Handler = TypeVar("_Handler", bound=Callable[..., int])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        more = "; the `muster` program has more commands" * (self is _root)
        raise InvalidRequest(f"{printable(message)}; see `{self.prog} --help`{more}")


def flag(names: str, metavar: str, summary: str, **options: Any) -> Flag:
    """A switch if it has no `metavar`. Its value is text, unless `type` says otherwise."""
    kind: dict[str, Any] = {"metavar": metavar, "type": _text}
    options = {**(kind if metavar else {"action": "store_true"}), **options}
    return lambda parser: parser.add_argument(*names.split(","), help=summary, **options)


def path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def utf8(text: str) -> str:
    if not is_utf8(text):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not UTF-8")
    return text


def _text(text: str) -> str:
    return path(utf8(text))


def number(text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or int(text) > _LARGEST_NUMBER:
        raise argparse.ArgumentTypeError(f"must be from 0 to {_LARGEST_NUMBER}, not {quoted(text)}")
    return int(text)


def key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = utf8(text).partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, not {quoted(text)}")
    return key, value


def _override(
    name: str, metavar: str, summary: str, to: str | Callable[[str], tuple[list[str], str]]
) -> Flag:
    """`to` is a dotted field, or splits the flag's text into a field's path and its value."""

    def to_override(text: str) -> api.Override:
        field, value = (to.split("."), utf8(text)) if isinstance(to, str) else to(text)
        return api.Override(path=field, value=value, literal=name != "--set", origin=name)

    options = {"type": to_override, "action": "append", "dest": "overrides", "default": []}
    return flag(name, metavar, summary, **options)


def _any_field(text: str) -> tuple[list[str], str]:
    field, value = key_and_value(text)
    return field_path(field), value


def _input(text: str) -> tuple[list[str], str]:
    # In a job file, a relative path would start at that file's folder.
    stays = not text or text.startswith("~") or "://" in text
    return ["inputs", "+"], utf8(text if stays else os.path.join(os.getcwd(), text))


def _secret(text: str) -> tuple[list[str], str]:
    # What is not a name may well be a value, so it is never repeated.
    if not re.fullmatch("[A-Za-z0-9_]+", text):
        raise argparse.ArgumentTypeError("must be only the secret's name, of letters, digits and _")
    return ["secrets", "+"], text


def _variable(text: str) -> tuple[list[str], str]:
    if "=" in text:
        name, value = key_and_value(text)
        return ["env", name], value
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,255}", text):
        problem = f"must be NAME=VALUE or a variable's NAME, not {quoted(text)}"
    elif text not in os.environ:
        problem = f"names {text}, which is not set here; export it, or give {text}=VALUE"
    elif not is_utf8(os.environ[text]):  # The value may be a token, so it is not repeated.
        problem = f"names {text}, whose value is not UTF-8"
    else:
        return ["env", text], os.environ[text].replace("$", "$$")  # Or the node would expand it.
    raise argparse.ArgumentTypeError(problem)


NEW_JOB = [
    flag("file", "JOB.yaml", "a job file, which the flags override", nargs="?", type=path),
    flag("--workdir", "DIR", "the folder to send along (default: this one)", type=path),
    _override("--name", "NAME", "what to call the job (default: its script's name)", "name"),
    _override("--gpus", "N|all|MIN-MAX", "GPUs in all, one rank each", "resources.gpus"),
    _override("--nodes", "N", "spread it over exactly this many nodes", "resources.nodes"),
    _override("--procs", "N", "ranks of a CPU job", "resources.procs"),
    _override("--precision", "A,B", "acceptable ones, best first: bf16, fp16, fp32", "precision"),
    _override("--queue", "NAME", "whose share it uses (default: default)", "queue"),
    _override("--priority", "N", "higher ones start first", "priority"),
    _override("--restarts", "N", "new attempts after its own failures", "restarts"),
    _override("--time-limit", "DURATION", "stop it after running this long", "time_limit"),
    _override("--checkpoint-dir", "DIR", "where it saves its checkpoints", "checkpoint_dir"),
    _override("--resume-command", "LINE", "what to run once it has saved", "resume_command"),
    _override("--input", "PATH|s3://BUCKET/PREFIX", "large data; may be repeated", _input),
    _override("--outputs-to", "s3://BUCKET/PREFIX", "deliver its results there", "outputs_to"),
    _override("--secret", "NAME", "give the ranks this secret; may be repeated", _secret),
    _override("--after", "JOB", "start once this has succeeded; may be repeated", "after.+"),
    _override("--env", "NAME[=VALUE]", "a variable, by default yours; may be repeated", _variable),
    _override("--set", "a.b=VALUE", "any other field of the job file; may be repeated", _any_field),
    flag("--wait-for-hardware", "", "queue it even if no known node could run it"),
]
_CONFIG = flag(
    "--config",
    "FILE",
    "the cluster (default: $MUSTER_CONFIG, or ~/.config/muster/config.yaml)",
    type=path,
    default=argparse.SUPPRESS,  # Or a command's would undo one that stands before the command.
)

_root = _Parser(
    prog=PROGRAM,
    description="Runs training jobs on a Muster cluster. The `muster` program does more.",
    allow_abbrev=False,
)
_root.add_argument("--version", action="version", version=f"muster {__version__}")
_CONFIG(_root)
_commands = _root.add_subparsers(required=True, metavar="COMMAND")


def command(summary: str, example: str, *flags: Flag) -> Callable[[_Handler], _Handler]:
    """Declares the command that is named as the function, which `parse` returns as `handler`."""

    def declare(handler: _Handler) -> _Handler:
        name, takes_job = handler.__name__, NEW_JOB[0] in flags
        parser = _commands.add_parser(
            name,
            help=summary,
            description=summary,
            usage="%(prog)s [JOB.yaml] [OPTIONS] [-- COMMAND...]" if takes_job else None,
            epilog=f"example: {PROGRAM} {name} {example}",
            allow_abbrev=False,
        )
        parser.set_defaults(handler=handler, parser=parser, takes_job=takes_job)
        for add in (*flags, _CONFIG):
            add(parser)
        return handler

    return declare


def parse(words: Sequence[str]) -> argparse.Namespace:
    dashes = words.index("--") if "--" in words else len(words)
    arguments, stray = _root.parse_known_args(words[:dashes], argparse.Namespace(config=None))
    arguments.command = list(words[dashes + 1 :])
    if stray:
        hint = "; a command goes after `--`" * (arguments.takes_job and stray[0][:1] != "-")
        arguments.parser.error(f"not expected: {' '.join(stray)}{hint}")
    if arguments.command and not arguments.takes_job:
        arguments.parser.error("this command takes nothing after `--`")
    return arguments
