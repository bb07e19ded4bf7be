"""Chooses the files of a workdir, exactly as the `muster` program does."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from .._text import format_bytes, printable
from ..errors import InvalidJob
from . import left_out
from .credentials import find_credentials
from .ignore import IgnoreRules
from .paths import is_under
from .scan import Scanner, Tree

OUTPUT_FOLDER = "muster-output"
MAX_WORKDIR_BYTES = 2 << 30

_SKIPPED_NAMES = {
    **dict.fromkeys([".git", ".hg"], left_out.IS_HISTORY),
    **dict.fromkeys(
        [".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"], left_out.IS_CACHE
    ),
    OUTPUT_FOLDER: left_out.IS_FETCHED,
}
# Environments work only at the path where they were made, and a cluster's state holds its keys.
_SKIPPED_IF_HOLDING = [
    (["pyvenv.cfg"], left_out.IS_ENVIRONMENT),
    (["conda-meta"], left_out.IS_ENVIRONMENT),
    (["muster.db"], left_out.IS_CLUSTER_STATE),
    (["identity.yaml", "lock"], left_out.IS_CLUSTER_STATE),
]
_FIX = "list data under `inputs:` in the job file, and what the job does not need in .musterignore"
_LARGE_BYTES = 10 << 20
_LARGEST_SHOWN = 5
# Measuring what stays behind must not hold up a submit.
_ENTRIES_MEASURED_IN_ALL = 50_000
_ENTRIES_MEASURED_IN_ONE = 10_000


class Workdir:
    """`root` is a real path. The `inputs` under it are left out."""

    def __init__(self, root: Path, inputs: Collection[bytes] = ()) -> None:
        self.root = root
        # What a rule passed over, with the ignore file that has the rule; empty for Muster's own.
        self.skipped: dict[bytes, str] = {}
        # Why each path stays behind, as a value of Workdir.left_out.
        self.reasons: dict[bytes, str] = {}
        self._inputs = inputs
        self._rules = IgnoreRules(root)
        scanner = Scanner(root, _FIX, self._skips).scan()
        self.files: Tree = scanner.files
        self.left_out = scanner.left_out
        self.reasons.update(scanner.reasons)
        self.git_problem = self._rules.git.problem
        # The keys and credentials that stay behind, with why. A whole folder counts as one.
        self.credentials = self._leave_credentials_behind()
        self.reasons = {**self.credentials, **self.reasons}
        self._check_size()

    def largest_skipped(self) -> list[str]:
        """Such as "data/ (1.2 GiB)"."""
        sizes: Counter[bytes] = Counter()
        partial = set()
        entries_left = _ENTRIES_MEASURED_IN_ALL
        for path in sorted(self.skipped):
            location = self.root / os.fsdecode(path)
            # Nobody expects a repository's history to be sent.
            if location.name == ".git":
                continue
            # A few entries even when the rest is spent: a folder of weights has no more.
            allowed = min(max(entries_left, 20), _ENTRIES_MEASURED_IN_ONE)
            measured = list(islice(_entry_sizes(str(location)), allowed))
            entries_left -= len(measured)
            name, size = path + b"/" * (len(measured) > 1), sum(measured)
            is_large = size >= _LARGE_BYTES or len(measured) == _ENTRIES_MEASURED_IN_ONE
            if is_large and len(measured) == allowed:
                partial.add(name)
            if is_large:
                sizes[name] = size
            elif b"/" in path:
                sizes[b"files in %s/" % path.rpartition(b"/")[0]] += size
        return [
            f"{printable(name)} ({'over ' * (name in partial)}{format_bytes(size)})"
            for name, size in _largest(sizes, also=partial)
        ]

    def _skips(self, path: bytes, mode: int) -> bool:
        if path in self._inputs:
            return True
        if stat.S_ISLNK(mode) and any(is_under(other, path) for other in self._inputs):
            return True
        is_folder = stat.S_ISDIR(mode)
        always = _why_always_skipped(self.root / os.fsdecode(path)) if is_folder else ""
        ignore_file = self._rules.file_that_leaves_out(path, is_folder)
        if not (ignore_file or always):
            return False
        self.skipped[path] = ignore_file
        self.reasons[path] = always or ignore_file
        return True

    def _leave_credentials_behind(self) -> dict[bytes, str]:
        found = find_credentials(self.files)
        is_wanted = self._rules.brings_back_credentials
        wanted = {p for p in found if is_wanted(p, False) or is_wanted(found[p].folder, True)}
        opened_folders = {b"", *(found[path].folder for path in wanted)}
        reasons: dict[bytes, str] = {}
        for path in sorted(found.keys() - wanted):
            del self.files[path]
            reason, folder = found[path]
            reasons.setdefault(path if folder in opened_folders else folder, reason)
        return reasons

    def _check_size(self) -> None:
        files = Counter({path: file.size for path, file in self.files.items()})
        total = sum(files.values())
        if total <= MAX_WORKDIR_BYTES:
            return
        folders: Counter[bytes] = Counter()
        for path, size in files.items():
            if b"/" in path:
                folders[path.partition(b"/")[0] + b"/"] += size
        message = (
            f"the workdir {printable(self.root)} holds {format_bytes(total)}, and the limit is "
            f"{format_bytes(MAX_WORKDIR_BYTES)}; {_FIX}"
        )
        for kind, sizes in (("files", files), ("folders", folders)):
            rows = [
                f"\n  {format_bytes(size)}  {printable(name)}" for name, size in _largest(sizes)
            ]
            message += f"\nthe largest {kind}:{''.join(rows)}" if rows else ""
        raise InvalidJob(message)


def _largest(sizes: Counter[bytes], also: Collection[bytes] = ()) -> list[tuple[bytes, int]]:
    large = (item for item in sizes.most_common() if item[1] >= _LARGE_BYTES or item[0] in also)
    return list(islice(large, _LARGEST_SHOWN))


def _entry_sizes(location: str) -> Iterator[int]:
    """Of the entry itself, and of all under it."""
    pending = [location]
    while pending:
        try:
            info = os.lstat(location := pending.pop())
            if stat.S_ISDIR(info.st_mode):
                with os.scandir(location) as entries:
                    pending += (entry.path for entry in islice(entries, _ENTRIES_MEASURED_IN_ONE))
        except OSError:
            continue
        yield info.st_size if stat.S_ISREG(info.st_mode) else 0


def _why_always_skipped(folder: Path) -> str:
    """Empty for a folder that may be sent."""
    if folder.name in _SKIPPED_NAMES:
        return _SKIPPED_NAMES[folder.name]
    for names, reason in _SKIPPED_IF_HOLDING:
        if all(os.path.exists(folder / name) for name in names):
            return reason
    return ""
