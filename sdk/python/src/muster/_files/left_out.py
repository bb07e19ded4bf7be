"""Fills in Workdir.left_out, as common/files/workdir/left_out.h describes it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from .._text import printable

HOLDS_TOKEN = "it holds a cluster's token"
IS_PRIVATE_KEY = "a private key"
IS_CREDENTIALS = "credentials"
IS_CLUSTER_STATE = "a cluster's state"
IS_ENVIRONMENT = "a Python environment"
IS_HISTORY = "a repository's history"
IS_FETCHED = "fetched output"
IS_CACHE = "a cache"
REPOSITORY_EXCLUDES = ".git/info/exclude"
GLOBAL_EXCLUDES = "git's global excludes file"

_MAX_ENTRIES = 256
_MAX_BYTES = 8 << 10
_MAX_TEXT_BYTES = 256
_MOST_NAMED_ALIKE = 32
_ENTRIES_SEARCHED_FOR_CODE = 64


def summarize(root: Path, reasons: Mapping[bytes, str]) -> dict[str, str]:
    """Within the coordinator's limits. Paths near the top come first."""
    summary: dict[str, str] = {}
    size = 0
    for path, rule in _shallowest_first(reasons):
        holds_code = _holds_code(str(root / os.fsdecode(path)), levels_below=1)
        for key in [path, path + b"/*.py"] if holds_code else [path]:
            size += len(key) + len(rule.encode())
            if size > _MAX_BYTES or len(summary) == _MAX_ENTRIES:
                return summary
            if _is_line(key):
                summary.setdefault(key.decode(), rule)
    return summary


def line_that_brings_back(path: bytes) -> str:
    """For a .musterignore file at the workdir's top."""
    return "!" + printable(re.sub(rb"[\\[?]", rb"\\\g<0>", path))


def _shallowest_first(reasons: Mapping[bytes, str]) -> list[tuple[bytes, str]]:
    alike = Counter(map(pattern_for, reasons))
    kept: dict[bytes, str] = {}
    for path, rule in sorted(reasons.items()):
        pattern = pattern_for(path)
        # A lone "*" would match any word.
        key = pattern if alike[pattern] > _MOST_NAMED_ALIKE and pattern != b"*" else path
        if key not in kept and rule != IS_CACHE and _is_line(key) and _is_line(os.fsencode(rule)):
            kept[key] = rule
    return sorted(kept.items(), key=lambda entry: (entry[0].count(b"/"), entry[0]))


def pattern_for(path: bytes) -> bytes:
    name, dot = path.rfind(b"/") + 1, path.rfind(b".")
    return path[:name] + b"*" + (path[dot:] if dot > name else b"")


def _is_line(text: bytes) -> bool:
    return len(text) <= _MAX_TEXT_BYTES and printable(text).encode() == text


def _holds_code(folder: str, levels_below: int) -> bool:
    """A folder of logs named wandb/ is not why `import wandb` fails."""
    try:
        with os.scandir(folder) as entries:
            return any(
                os.path.splitext(entry.name)[1] == ".py"
                or (levels_below > 0 and _holds_code(entry.path, levels_below - 1))
                for entry in islice(entries, _ENTRIES_SEARCHED_FOR_CODE)
            )
    except OSError:
        return False
