"""What tells one training of a job from another, and stays the same between attempts."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import re
import signal
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .training._job import job_dir

# Timestamps and Lightning's version numbers differ from one attempt to the next.
_CHANGING = re.compile(r"\d[\d_:.T-]{4,}\d|(?<=version_)\d+")
_OF_THE_MACHINE = re.compile(r"seed|rank$|device|gpu|node|worker|world|time|(^|_)port|proc")
_ITEMS_READ = 4
_VALUES_READ = 256
_SECONDS_TO_READ = 20


@dataclasses.dataclass
class Identity:
    model: str
    place: str
    lone_rank: int  # Of a process that trains by itself, beside the job's others.
    ranks: int
    parameters: int
    settings: str
    data: str
    items: int | None = None  # Unknown for a stream.

    def is_like(self, other: Identity) -> bool:
        return (str(self), self.lone_rank) == (str(other), other.lone_rank)

    def __str__(self) -> str:
        return f"{self.model} in {self.place}"


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [_plain(item) for item in value.values()]
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value[:_VALUES_READ]]
    if hasattr(value, "reshape") and hasattr(value, "tolist"):
        flat = value.reshape(-1)
        return _plain(flat[:: len(flat) // _VALUES_READ + 1].tolist())
    if isinstance(value, str):
        return value.replace(str(job_dir()), "")
    return value if isinstance(value, (int, float)) else None


def ask_child(read: Callable[[], str]) -> bytes:
    """Reads in a child, as a loader's worker would, since a data set may open files on first use.

    Returns its short answer, which is empty if it failed.
    """
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pipe:
        try:
            if (child := os.fork()) == 0:
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(_SECONDS_TO_READ)
                    sys.modules["torch"].set_num_threads(1)
                    os.write(writer, read().encode())
                finally:
                    os._exit(0)
        finally:
            os.close(writer)
        answer = pipe.read(_VALUES_READ)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    return answer


def _read_items(dataset: Any, size: int) -> str:
    torch = sys.modules["torch"]
    # It may augment its items at random.
    random.seed(0)
    torch.default_generator.manual_seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)
    places = (i * (size - 1) // (_ITEMS_READ - 1) for i in range(_ITEMS_READ))
    return _digest([_plain(dataset[place]) for place in places])


def _sample(dataset: Any) -> Any:
    """A stream is not read, since that could use it up."""
    if isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset):
        return None
    try:
        size = len(dataset)
        return size, ask_child(lambda: _read_items(dataset, size))
    except (TypeError, NotImplementedError, OSError):
        return None


def numbers_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are likely to be hyperparameters."""
    found = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            found.update(numbers_in({f"{name}.{key}": item for key, item in value.items()}))
        elif isinstance(value, (int, float)) and not isinstance(value, bool):
            found[str(name)] = value
    return {name: value for name, value in found.items() if not _OF_THE_MACHINE.search(name)}


def _digest(value: Any) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"


def _stable_name(folder: str) -> str:
    place = Path(folder).resolve()
    above = (place, *place.parents)
    if job_dir() in above and job_dir() not in Path.cwd().parents:
        name = os.path.join("$MUSTER_JOB_DIR", place.relative_to(job_dir()))
    elif job_dir() in above or Path.cwd() in above:
        name = os.path.relpath(place)
    else:
        return "another folder"  # Its name may be random.
    return _CHANGING.sub("*", name.replace(os.environ.get("MUSTER_JOB_ID") or "*", "*"))


def identify(
    model: Any, folder: str, ranks: int, settings: dict[str, Any], dataset: Any, extras: Any
) -> Identity:
    """`extras` count as part of the data: they may change between attempts, as a seed may."""
    parameters = 0
    with contextlib.suppress(ValueError, RuntimeError):  # A lazy layer has no size yet.
        parameters = sum(getattr(each, "ds_numel", each.numel()) for each in model.parameters())
    sample = _sample(dataset)
    return Identity(
        model=type(model).__name__,
        place=_stable_name(folder),
        lone_rank=int(os.environ.get("RANK", "0")) if ranks == 1 else 0,
        ranks=ranks,
        parameters=parameters,
        settings=_digest(sorted(settings.items())),
        data=_digest((sample, extras)),
        items=sample[0] if sample else None,
    )
