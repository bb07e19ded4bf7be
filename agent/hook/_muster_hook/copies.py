"""Finds ranks that are copies of each other though they take no step in torch.

Such a script trains with another library, or only does inference. The ranks of a node compare
themselves through files beside the events. docs/reference/runtime.md gives the rules.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import gang, optional, ranks, steps

# In the job's sources, these show that something there may make use of the ranks.
_MAY_USE_RANKS = re.compile(
    rb"RANK\b(?<!LORA_RANK)|WORLD_SIZE|TF_CONFIG|\.distributed|horovod|mpi4py|torch|lightning"
    rb"|accelerate|transformers|deepspeed"
)
_MOST_FILES = 5000
_FILE_CLOCK_LAG = 0.02  # Files get their times from a coarser clock.
_NO_RESULTS = (".log", ".out", ".err", ".pyc", ".lock")

_started_at: float | None = None


def _is_one_of_several() -> bool:
    return ranks.is_open() and ranks.world_size() > 1 and "MUSTER_RANK" in os.environ


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [name for name in folders if name[0] != "." and not is_environment]
        yield from (Path(parent, name) for name in files if name[0] != ".")


def _may_use_ranks() -> bool:
    """At an import it is too early to go by what the script has done."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is None:
        return True
    paths = [Path(script), *itertools.islice(_files_under(Path.cwd()), _MOST_FILES)]
    sources = (path for path in paths if path.suffix == ".py" or path == paths[0])
    return len(paths) > _MOST_FILES or any(
        path.is_file() and _MAY_USE_RANKS.search(path.read_bytes()) for path in sources
    )


def _has_twin(*facts: object) -> bool:
    """Whether another rank of this node has come here with the same arguments and facts."""
    name = "twin-" + ranks.digest(sys.argv, os.getcwd(), *facts)
    mark = Path(os.environ["MUSTER_EVENTS"]).with_name(name)
    with contextlib.suppress(FileExistsError):
        mark.symlink_to(os.environ["MUSTER_RANK"])
    return os.readlink(mark) != os.environ["MUSTER_RANK"]


def _own_variables() -> list[tuple[str, str]]:
    """Those that the command has set, and any that are the same for all ranks."""
    of_musters = re.compile(r"MUSTER_|TORCHELASTIC_|.*(RANK|_VISIBLE_DEVICES)$|_$")
    return sorted(item for item in os.environ.items() if not of_musters.match(item[0]))


def watch_library(module: Any) -> None:
    """These libraries use all the cards that they see, so one process suits them."""
    install(module)
    if not _is_one_of_several() or not gang.HAS_CARDS or "torch" in sys.modules:
        return
    if not ranks.uses_its_rank() and not _may_use_ranks() and _has_twin(_own_variables()):
        gang.start_over("spreads", f"the script uses {module.__name__}, and never reads its RANK")


def _result(since: float) -> Path | None:
    """A file that has been written, and is neither a log nor named after a rank."""
    numbers = {str(rank) for rank in range(ranks.world_size())}
    for folder in (Path.cwd(), Path(os.environ.get("MUSTER_OUTPUT_DIR", "."))):
        for path in itertools.islice(_files_under(folder), _MOST_FILES):
            name = path.relative_to(folder)
            if path.suffix in _NO_RESULTS or numbers & set(re.findall(r"\d+", str(name))):
                continue
            with contextlib.suppress(OSError):
                if path.stat().st_mtime >= since and path.stat().st_size > 0:
                    return name
    return None


def _look_at_end(since: float) -> None:
    with optional("compare the ranks"):
        if steps.has_begun or ranks.uses_its_rank():
            # The other steps of such a command only prepare its work, or look at it.
            return gang.report("copies", "", when="never")
        # Each rank may be fed its own data, or have its output sent to a file of its own.
        streams = [os.path.realpath(f"/proc/self/fd/{number}") for number in (0, 1)]
        if streams[0] != os.devnull or sys.argv[0] == "-c":
            return None
        output = streams[1] if os.path.isfile(streams[1]) else ""
        if _has_twin("end", output, _own_variables()) and (result := _result(since)):
            gang.report(
                "copies",
                f"every rank did the same work and wrote {result}, since the script neither joins "
                "a process group nor reads its RANK",
                when="success",
            )
    return None


def install(_: Any) -> None:
    global _started_at
    if _started_at is None and _is_one_of_several():
        _started_at = time.time() - _FILE_CLOCK_LAG
        atexit.register(_look_at_end, _started_at)
