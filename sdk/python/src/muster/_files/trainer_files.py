"""Finds the built-in trainer's data and model on this machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import api
from .._preflight import url_in_inputs
from .._text import is_utf8, printable, quoted
from ..errors import InvalidJob
from .inputs import Input, expanded, path_within, resolved

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv"}


def rename_models(spec: api.JobSpec, rename: Callable[[str], str]) -> None:
    """The job's model, and those that its sweep lists."""
    if spec.trainer.model:
        spec.trainer.model = rename(spec.trainer.model)
    for axis in spec.sweep.axes:
        if axis.name == "trainer.model":
            axis.values[:] = [rename(value) for value in axis.values]


def input_for(model: Path) -> Path:
    """A snapshot in the hub's cache is only links, to files two folders up."""
    return model.parents[1] if model.parent.name == "snapshots" else model


def find_trainer_files(
    spec: api.JobSpec, starts: Sequence[Path], inputs: Sequence[Input]
) -> tuple[Path | None, list[Path]]:
    """The data's file, unless it is the nodes' own, and the models' folders on this machine.

    The spec then names those folders by their absolute paths.
    """

    def find(written: str, is_right: Callable[[Path], bool]) -> Path | None:
        plain = Path(os.path.normpath(written))
        if any(path_within(plain, Path(mount)) for mount in spec.mounts):
            return None
        places = [expanded(written, start) for start in starts]
        for found in inputs:
            if inner := path_within(plain, Path(found.path.decode())):
                places.append(found.location / inner)
        return next((resolved(place) for place in places if is_right(place)), None)

    def missing(option: str, written: str, kind: str) -> InvalidJob:
        return InvalidJob(
            f"`trainer.{option}` names {quoted(written)}, but there is no such {kind} in "
            + " or ".join(dict.fromkeys(printable(start) for start in starts))
        )

    trainer = spec.trainer
    is_in_bucket = url_in_inputs(spec, trainer.data) is not None
    data = None if is_in_bucket else find(trainer.data, os.path.isfile)
    may_be_on_nodes = trainer.data.startswith("/") and not os.path.isdir(trainer.data)
    if not (data or is_in_bucket or may_be_on_nodes):
        raise missing("data", trainer.data, "file")
    if data and trainer.data_format.lower() in ("", "auto"):
        # A link may lead to a file of another name.
        named, real = (_FORMATS.get(Path(p).suffix.lower(), "text") for p in (trainer.data, data))
        if named != real:
            trainer.data_format = named
    models: list[Path] = []

    def locate(model: str) -> str:
        if url_in_inputs(spec, model):
            return model
        if model != "tiny" and (found := find(model, os.path.isdir)):
            if not is_utf8(str(found)):
                raise InvalidJob(f"{quoted(found)} is not UTF-8; rename it")
            models.append(found)
            return str(found)
        if model.startswith((".", "~")):
            raise missing("model", model, "folder")
        return model

    rename_models(spec, locate)
    return data, models
