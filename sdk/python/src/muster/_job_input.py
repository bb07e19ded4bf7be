"""Turns a dict or a job file into a request. Only the coordinator judges what it says."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Union

from . import api
from ._config import MAX_FILE_BYTES
from ._text import is_utf8, printable, quoted
from .errors import InvalidJob

Spec = Union[Mapping[str, object], str, "os.PathLike[str]"]

DICT_NAME = "the job"


@dataclass
class JobInput:
    """A job as its author gave it."""

    text: bytes = b""
    file_name: str = DICT_NAME
    # Where its relative paths start.
    folder: Path = field(default_factory=Path)
    overrides: list[api.Override] = field(default_factory=list)
    command: Sequence[str] = ()
    workdir: Path | None = None
    # Unless the job names a workdir, the current folder is one.
    ships_current_folder: bool = False
    # In place of the text: a submitted job, whose files are uploaded already.
    base_job: str = ""
    resume: bool = False

    def to_request(self) -> api.ParseJobRequest:
        if self.workdir and not self.workdir.is_dir():
            _refuse_url(self.workdir)
        return api.ParseJobRequest(
            text=self.text,
            file_name=self.file_name,
            overrides=self.overrides,
            command=[utf8(word, "the command") for word in self.command],
            base_job=self.base_job,
            resume=self.resume,
            folder=_if_utf8(os.path.realpath(self.folder)),
            home=_if_utf8(os.path.expanduser("~")),
        )


def from_spec(spec: Spec) -> JobInput:
    if isinstance(spec, Mapping):
        return JobInput(_to_json(spec, DICT_NAME).encode())
    if not isinstance(spec, (str, os.PathLike)):
        raise InvalidJob(f"a job is a dict or the path of a job file, not a {type(spec).__name__}")
    return from_file(os.fspath(spec), "give a dict, or the path of a YAML or JSON job file")


def from_file(path: str, usage: str) -> JobInput:
    if path.endswith((".py", ".sh")):
        raise InvalidJob(f"{printable(path)} is a script; {usage}")
    try:
        if path == "-":
            text = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with open(path, "rb") as file:
                text = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidJob(f"cannot read {printable(path)}: {cause}; {usage}") from None
    return JobInput(text, printable(path), Path(path).parent, ships_current_folder=True)


def to_overrides(changes: Mapping[str, object] | None) -> list[api.Override]:
    """From keys such as "resources.gpus"."""
    return [
        api.Override(
            path=field_path(utf8(key, "overrides")),
            value=_to_json(value, "overrides"),
            origin="overrides",
        )
        for key, value in (changes or {}).items()
    ]


def field_path(dotted: str) -> list[str]:
    # A sweep's axis may have a dot in its name, as trainer.seed does.
    return dotted.split(".", 1 if dotted.startswith("sweep.") else -1)


def utf8(text: str, what: str) -> str:
    """The API's text fields hold nothing else."""
    if not is_utf8(text):
        raise InvalidJob(f"{what}: {quoted(text)} is not UTF-8")
    return text


def _refuse_url(workdir: Path) -> None:
    """The coordinator never sees this path. Path has made one slash of a URL's two."""
    if url := re.match("([A-Za-z0-9+-]{1,32}):/", str(workdir)):
        raise InvalidJob(
            f"the workdir is a URL ({url[1]}://...) where a path belongs; "
            "clone or download it, and give that folder"
        )


def _if_utf8(text: str) -> str:
    return text if is_utf8(text) else ""


def _to_json(value: object, what: str) -> str:
    try:
        # YAML has no surrogate pairs, so characters stay as they are.
        text = json.dumps(value, ensure_ascii=False, default=_plain)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidJob(f"{what} must hold only text, numbers, lists and dicts: {error}") from None
    return text


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers and arrays.
        return value.tolist()
    raise TypeError(f"found a {type(value).__name__}")
