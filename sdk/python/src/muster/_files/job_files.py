"""Gathers all that a job takes along: its workdir, its inputs, and the trainer's data."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from .. import api
from .._job_input import JobInput
from .._link import Link, log
from .._preflight import check_trainer_job
from .._text import is_utf8, printable, quoted
from ..errors import FileError, InvalidJob
from .credentials import find_credentials, is_env_file
from .early_upload import EarlyUpload
from .hashing import DigestCache
from .inputs import Input, expanded, locate_inputs, path_in_inputs, path_within, resolved
from .left_out import GLOBAL_EXCLUDES, REPOSITORY_EXCLUDES, line_that_brings_back, summarize
from .paths import is_under, parents
from .progress import Meter, ProgressCallback
from .scan import LocalFile, Tree
from .trainer_files import find_trainer_files, input_for, rename_models
from .upload import upload
from .workdir import Workdir

_MOST_LISTED = 8


class JobFiles:
    """Making one checks the files; `upload` sends them, and enters them in the parsed spec."""

    def __init__(self, link: Link, given: JobInput, parsed: api.ParseJobResponse) -> None:
        self._link = link
        self._spec = parsed.spec
        self._bundles: list[tuple[Path, Tree, api.Workdir | api.Input]] = []

        folder = resolved(given.folder)
        named = given.workdir or (expanded(parsed.workdir, folder) if parsed.workdir else None)
        if named and not os.path.isdir(named):
            raise InvalidJob(
                f"the workdir {quoted(named)} is not a folder; in a job file, its path starts at "
                "that file's folder"
            )
        root = resolved(named or (Path() if given.ships_current_folder else folder))
        listed = [expanded(path, folder) for path in parsed.inputs]
        inputs = locate_inputs(listed, root)
        is_trainer = self._spec.HasField("trainer")
        data = None
        if is_trainer and (named or not given.base_job):
            starts = [root, folder] if named else [folder, root]
            data, models = find_trainer_files(self._spec, starts, inputs)
            check_trainer_job(self._spec, data)
            for model in models:
                if not path_in_inputs(model, inputs):
                    listed.append(input_for(model))
                    inputs = locate_inputs(listed, root)
            on_nodes = {str(model): f"./{path_in_inputs(model, inputs)}" for model in models}
            rename_models(self._spec, lambda model: on_nodes.get(model, model))
        files: Tree = {}
        # The trainer reads nothing but its data.
        if named or (given.ships_current_folder and not is_trainer):
            files = _choose_workdir(root, inputs, self._spec)
        if data:
            written = self._spec.trainer.data
            self._spec.trainer.data = _add_trainer_data(data, written, root, inputs, files)
        if files:
            self._bundles.append((root, files, self._spec.workdir))
        if inputs:
            self._add_inputs(inputs)

    def upload(self, progress: ProgressCallback | None) -> None:
        caches = [DigestCache(root, files) for root, files, _ in self._bundles]
        trees = [files for _, files, _ in self._bundles]
        meter = Meter(progress, "hashing", sum(cache.recall() for cache in caches))
        with EarlyUpload(self._link, self._spec, trees, progress) as early:
            for cache in caches:
                cache.hash_the_rest(meter, early.note_hashed)
        try:
            digests = upload(self._link, self._spec, trees, progress)
        except FileError:
            for cache in caches:  # The file may not have changed at all, and the cache be wrong.
                cache.forget()
            raise
        for (_, _, message), digest in zip(self._bundles, digests):
            message.tree = digest

    def _add_inputs(self, inputs: Sequence[Input]) -> None:
        storage = self._link.call(api.DescribeStorageRequest(), api.DescribeStorageResponse)
        for found in inputs:
            source = found.shared_path(storage)
            self._spec.inputs.append(api.Input(path=found.path.decode(), source=source))
            if not source:
                files, left_out = found.scan()
                _note_left_out(f"the input {printable(found.path)}", left_out)
                _note_credentials_in_input(found.path, files)
                self._bundles.append((found.location, files, self._spec.inputs[-1]))


def _collides(tree: Tree, path: bytes) -> bool:
    """Whether `path` would lie under a file or link, or at or over any entry."""
    above = (tree[folder] for folder in parents(path) if folder in tree)
    return any(entry.is_regular or entry.link_target for entry in above) or any(
        is_under(other, path) for other in tree
    )


def _note_left_out(what: str, left_out: Sequence[str]) -> None:
    if left_out:
        more = f" and {len(left_out) - 1} more" if len(left_out) > 1 else ""
        log.warning(f"warning: {what} is sent without {left_out[0]}{more}")


def _listed(names: Sequence[bytes]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return printable(b", ".join(names[:_MOST_LISTED])) + more


def _note_private_files(workdir: Workdir) -> None:
    """What a user could not tell from the workdir's own ignore files."""
    if keys := sorted(workdir.credentials.items()):
        names = [b"%s (%s)" % (path, why.encode()) for path, why in keys]
        log.warning(
            f"left behind {_listed(names)}; give a job its credentials through `secrets:`, or send "
            f"one with a line such as `{line_that_brings_back(keys[0][0])}` in .musterignore"
        )
    files = (REPOSITORY_EXCLUDES, GLOBAL_EXCLUDES)
    if names := sorted(path for path, why in workdir.reasons.items() if why in files):
        log.warning(
            f"left behind {_listed(names)}, which git excludes; send one with a line such as "
            f"`{line_that_brings_back(names[0])}` in .musterignore"
        )
    if names := sorted(p for p, file in workdir.files.items() if file.size and is_env_file(p)):
        log.warning(
            f"sending {_listed(names)}, which the cluster stores unencrypted; keep passwords and "
            "tokens in `muster secret set NAME`, and list them under `secrets:`"
        )


def _note_credentials_in_input(path: bytes, files: Tree) -> None:
    """An input was asked for by name, so it goes whole."""
    if names := sorted({each.folder or name for name, each in find_credentials(files).items()}):
        log.warning(
            f"warning: the input {printable(path)} is sent with credentials: {_listed(names)}; "
            "give a job those through `secrets:`"
        )


def _choose_workdir(root: Path, inputs: Sequence[Input], spec: api.JobSpec) -> Tree:
    """Also tells the spec what stays behind."""
    inside = {found.path for found in inputs if found.is_in_workdir}
    workdir = Workdir(root, inside)
    for found in inputs:
        if _collides(workdir.files, found.path):
            raise found.collision("its own; rename one of the two")
    if summary := summarize(root, workdir.reasons):
        spec.workdir.left_out.update(summary)
    if problem := workdir.git_problem:
        log.warning(f"warning: tracked files that .gitignore names stay behind, since {problem}")
    if largest := workdir.largest_skipped():
        log.warning(f"skipped {', '.join(largest)}; data that the job needs goes under `inputs:`")
    _note_left_out("the workdir", workdir.left_out)
    _note_private_files(workdir)
    for path in _paths_in(spec.command):
        file = next(filter(None, map(workdir.skipped.get, [path, *parents(path)])), "")
        is_input = any(is_under(path, other) for other in inside)
        if file and not is_input and os.path.isfile(root / os.fsdecode(path)):
            log.warning(
                f"warning: the command names {printable(path)}, which {printable(file)} leaves "
                "out; if the job reads it, list it under `inputs:`"
            )
    return workdir.files


def _paths_in(command: api.Command) -> list[bytes]:
    """Whatever could be a path, also inside a shell line or after `--flag=`."""
    texts = [*command.args, command.shell]
    words = [word for text in texts for word in [text, *re.split(r"""[\s"'=,;&|<>()]""", text)]]
    return sorted({posixpath.normpath(word).encode() for word in words})


def _add_trainer_data(
    data: Path, written: str, root: Path, inputs: Sequence[Input], files: Tree
) -> str:
    """Returns its path as the nodes will see it."""
    if inner := path_in_inputs(data, inputs):
        return inner
    if (inner := path_within(data, root)) and is_utf8(inner) and inner.encode() in files:
        return inner
    taken = {**files, **{found.path: LocalFile() for found in inputs}}
    name = printable(Path(written).name)
    while _collides(taken, name.encode()):
        name = f"_{name}"
    files[name.encode()] = LocalFile.regular(str(data), data.stat())
    return name
