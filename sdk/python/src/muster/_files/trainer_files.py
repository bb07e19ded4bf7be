"""Finds the built-in trainer's data and model on this machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import api
from .._text import printable, quoted
from ..errors import InvalidJob
from .inputs import Input, expanded, path_within, resolved


def find_trainer_files(
    spec: api.JobSpec, root: Path, folder: Path, inputs: Sequence[Input]
) -> tuple[Path | None, Path | None]:
    """The data's file and the model's folder. None stands for the nodes' own, or the hub's."""

    def find(written: str, is_right: Callable[[Path], bool]) -> Path | None:
        plain = Path(os.path.normpath(written))
        if any(path_within(plain, Path(mount)) for mount in spec.mounts):
            return None
        places = [expanded(written, root), folder / written]
        for found in inputs:
            if inner := path_within(plain, Path(found.path.decode())):
                places.append(found.location / inner)
        return next((resolved(place) for place in places if is_right(place)), None)

    def missing(option: str, written: str, kind: str) -> InvalidJob:
        return InvalidJob(
            f"`trainer.{option}` names {quoted(written)}, but there is no such {kind} in "
            + printable(root)
            + (" or beside the job file" if folder != root else "")
        )

    trainer = spec.trainer
    data = find(trainer.data, os.path.isfile)
    if not data and (not trainer.data.startswith("/") or os.path.isdir(trainer.data)):
        raise missing("data", trainer.data, "file")
    model = None if trainer.model in ("", "tiny") else find(trainer.model, os.path.isdir)
    if not model and trainer.model.startswith((".", "~")):
        raise missing("model", trainer.model, "folder")
    return data, model
