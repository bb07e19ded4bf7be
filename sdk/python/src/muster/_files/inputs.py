"""Finds a job's `inputs`, and says where they appear in its workdir."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .. import api
from .._text import is_utf8, printable, quoted
from ..errors import InvalidJob
from .paths import is_safe_path, is_under
from .scan import LocalFile, Scanner, Tree


@dataclass(frozen=True)
class Input:
    location: Path  # With no link in it.
    path: bytes  # In the workdir.
    is_in_workdir: bool

    def collision(self, other: str) -> InvalidJob:
        problem = f"would appear as {quoted(self.path)} in the workdir, and collide with {other}"
        return _bad_input(self.location, problem)

    def shared_path(self, storage: api.DescribeStorageResponse) -> str:
        """Empty unless the nodes have it too."""
        if not os.path.exists(storage.marker_file):
            return ""
        for folder in storage.shared_folders:
            inner = path_within(self.location, resolved(Path(folder)))
            if inner is not None and is_utf8(inner):
                return str(PurePosixPath(folder, inner))
        return ""

    def scan(self) -> tuple[Tree, list[str]]:
        """Its files, and what was left out."""
        info = self.location.stat()
        if not os.access(self.location, os.R_OK):
            raise _bad_input(self.location, "cannot be read; check its permissions")
        if stat.S_ISREG(info.st_mode):
            return {self.path: LocalFile.regular(str(self.location), info)}, []
        if not stat.S_ISDIR(info.st_mode):
            raise _bad_input(self.location, "is neither a regular file nor a folder")
        found = Scanner(self.location, "pack them into larger files, or use `mounts:`").scan()
        files = {self.path + b"/" + path: file for path, file in found.files.items()}
        return files or {self.path: LocalFile()}, found.left_out


def resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def path_within(path: Path, folder: Path) -> str | None:
    """A dot for the folder itself."""
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else None


def expanded(path: str, folder: Path) -> Path:
    return folder / (os.path.expanduser(path) if path == "~" or path.startswith("~/") else path)


def path_in_inputs(path: Path, inputs: Sequence[Input]) -> str | None:
    """Where the nodes will see something that an input holds."""
    for found in inputs:
        if (inner := path_within(path, found.location)) and is_utf8(inner):
            return posixpath.normpath(f"{found.path.decode()}/{inner}")
    return None


def locate_inputs(written: Sequence[Path], workdir: Path) -> list[Input]:
    inputs: list[Input] = []
    for new in (_locate(Path(os.path.abspath(path)), workdir) for path in written):
        for old in inputs:
            if is_under(new.path, old.path) or is_under(old.path, new.path):
                other = f"the input {printable(old.location)}; drop or rename one of the two"
                raise new.collision(other)
        inputs.append(new)
    return inputs


def _locate(named: Path, workdir: Path) -> Input:
    try:
        named.stat()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        problem = f"cannot be read: {cause}; a path that only the nodes have goes under `mounts:`"
        raise _bad_input(named, problem) from None
    inside = path_within(named, workdir) or path_within(
        resolved(named.parent) / named.name, workdir
    )
    path = inside or named.name
    if not is_safe_path(os.fsencode(path)):
        raise _bad_input(
            named, "is the whole workdir or file system; name the folders with the data"
        )
    if not is_utf8(path):
        raise _bad_input(named, "has a name that is not UTF-8; rename it")
    return Input(resolved(named), path.encode(), inside is not None)


def _bad_input(path: Path, problem: str) -> InvalidJob:
    return InvalidJob(f"the input {printable(path)} {problem}")
