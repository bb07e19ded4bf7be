"""Decides which checkpoint a training resumes from, in a job that may train several times.

Each training has a record in the job's folder, which says what it is and lists its last complete
checkpoints. Only what a record lists is resumed from, so neither a submitted checkpoint nor half of
one ever is. docs/guides/resume.md gives the rules.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .identity import Identity
from .training._events import warn
from .training._job import job_dir, resume_from

# job_folder::kAutosave, which `fetch` leaves out once the job has succeeded.
AUTOSAVE = "autosave"
# By its ending the agent takes it for a log, which is never held back and counts as no save.
_RECORD = "record.jsonl"
_SAVES_LISTED = 4
_NANOS = 10**9


def portable(path: str | Path) -> str:
    """From the job's folder if it lies there, since that may move between attempts."""
    resolved = Path(path).resolve()
    with contextlib.suppress(ValueError):
        return str(resolved.relative_to(job_dir()))
    return str(resolved)


def stamps(path: Path) -> dict[str, list[int]]:
    """The size and time of each file of a checkpoint."""
    found = {}
    for file in [path, *path.rglob("*")]:
        with contextlib.suppress(OSError):
            if file.is_file():
                found[str(file.relative_to(path))] = [file.stat().st_size, file.stat().st_mtime_ns]
    return found


def _is_intact(save: dict[str, Any]) -> bool:
    found = stamps(job_dir() / save["path"])
    # Some file systems keep only whole seconds.
    return bool(save["files"]) and all(
        found.get(name) in ([size, time], [size, time - time % _NANOS])
        for name, (size, time) in save["files"].items()
    )


def _this_run() -> str:
    return f"{os.environ['MUSTER_EVENTS']} {os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"


@dataclasses.dataclass
class Record:
    name: str  # Of its folder.
    number: int
    identity: Identity
    folder: str = ""  # The script's output folder.
    job: str = ""
    run: str = ""  # The attempt that took it up last.
    last_step: int | None = None  # Once it has finished.
    saves: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    generation: int = 0  # Rises with each attempt that takes it up.

    def add(self, save: dict[str, Any]) -> None:
        """Saves that an overflow may have spoilt do not push the sound ones out."""
        saves = [*self.saves, save]
        sound = [each for each in saves if not each.get("is_in_doubt")]
        kept = [*sound[-_SAVES_LISTED:], *saves[-_SAVES_LISTED:]]
        self.saves = [each for each in saves if any(each is other for other in kept)]

    def write_in(self, folder: Path) -> None:
        file = folder / _RECORD
        folder.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".log").write_text(json.dumps(dataclasses.asdict(self)) + "\n")
        file.with_suffix(".log").replace(file)

    def store(self) -> None:
        try:
            self.write_in(job_dir() / AUTOSAVE / self.name)
        except OSError as error:
            warn(f"the training may not resume, since its record cannot be written: {error}")


def _record_in(folder: Path) -> Record | None:
    try:
        fields = json.loads((folder / _RECORD).read_text())
        return Record(**{**fields, "identity": Identity(**fields["identity"])})
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _records() -> list[Record]:
    records = filter(None, map(_record_in, (job_dir() / AUTOSAVE).glob("*")))
    return sorted(records, key=lambda record: record.number)


def _take_in_rescue() -> None:
    """A survivor's save counts only if the coordinator has committed it, as nobody objected."""
    newest = resume_from()
    brought = _record_in(Path(newest)) if newest else None
    if brought is None:
        return
    stored = _record_in(job_dir() / AUTOSAVE / brought.name)
    if stored is not None and stored.generation > brought.generation:
        return
    listed = [save["path"] for save in stored.saves] if stored else []
    for save in brought.saves[-2:-1]:
        is_scripts = not Path(save["path"]).parent.name.startswith("training-")
        if is_scripts and save["path"] not in listed and not _is_intact(save):
            warn(
                f"the steps since the last stored checkpoint are lost, because a node took "
                f"{Path(save['path']).name} with it, which the training must save again"
            )
            brought.saves = stored.saves if stored else []
    brought.generation += 1
    brought.store()


def was_trained_in(folder: str) -> bool:
    """Whether an earlier attempt began a training with that output folder."""
    return any(each.folder == portable(folder) and each.run != _this_run() for each in _records())


def _new_record(identity: Identity) -> Record:
    # Ranks that train apart may be on different nodes, whose folders are merged.
    suffix = f"-rank-{identity.lone_rank}" if identity.lone_rank else ""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (job_dir() / AUTOSAVE / f"training-{number}{suffix}").mkdir(parents=True)
            break
    return Record(f"training-{number}{suffix}", number, identity)


def _earlier_record(identity: Identity, records: list[Record]) -> Record | None:
    alike = [each for each in records if each.identity.is_like(identity)]
    free = [each for each in alike if each.run != _this_run()]
    for record in free:
        if record.identity == identity:
            return record
    if len(alike) != 1 or not free or free[0].identity.parameters != identity.parameters:
        return None
    # It is the only one of its kind. Its data and seed may be drawn anew in each attempt, its
    # settings may follow the number of ranks, and whoever resumes a job may have changed them.
    record = free[0]
    is_asked_for = record.job != os.environ.get("MUSTER_JOB_ID", "")
    # A split that is drawn anew keeps its size, so data of another size is another training's.
    is_same = record.identity.ranks != identity.ranks or (
        record.identity.settings == identity.settings and record.identity.items == identity.items
    )
    if record.last_step is None:
        return record if is_same or is_asked_for else None
    # A script that skips what has finished would be at its next fold by now.
    if is_asked_for and len(records) == 1 and record.identity.data == identity.data:
        record.last_step = None
        return record
    return None


def _has_other_data(before: Identity, now: Identity) -> bool:
    """Each rank may hold a shard of its own."""
    return before.ranks == now.ranks and before.data != now.data


def _unrecorded_save(identity: Identity, find: Callable[[Path], Path | None]) -> Path | None:
    """The job's checkpoint, if the script announced it or the hook of release 0.1.0 did."""
    newest = resume_from()
    if newest is None:
        return None
    with contextlib.suppress(OSError, ValueError, KeyError):
        note = json.loads(Path(newest, "muster.json").read_text())
        if note["others"] or not note["training"].startswith(f"{identity.model} in "):
            return None
        if not note["training"].endswith(", number 1"):
            return None
    return find(Path(newest))


def _drop_spoilt(record: Record) -> None:
    """After an overflow. The agent sets such saves aside only within the job's folder."""
    newest = resume_from()
    paths = [save["path"] for save in record.saves]
    sound = paths.index(portable(newest)) + 1 if newest and portable(newest) in paths else 0
    if record.last_step is None:
        record.saves[sound:] = [s for s in record.saves[sound:] if not os.path.isabs(s["path"])]


def take_up(
    identity: Identity, folder: str, find: Callable[[Path], Path | None]
) -> tuple[Record, bool]:
    """The training's record, with only its intact saves, and whether an earlier attempt began it.

    `find` returns what the framework can load of a checkpoint that no record lists.
    """
    _take_in_rescue()
    records = _records()
    earlier = _earlier_record(identity, records)
    record = earlier or _new_record(identity)
    if os.environ.get("MUSTER_HAS_OVERFLOWED"):
        _drop_spoilt(record)
    had_saves = bool(record.saves)
    record.saves = [save for save in record.saves if _is_intact(save)]
    if not records and (path := _unrecorded_save(identity, find)):
        record.add({"path": portable(path), "files": stamps(path)})
    interrupted = [
        each
        for each in records
        if each.saves and each.last_step is None and each.run != _this_run()
    ]
    start = f"the training of {identity} starts from the beginning, because"
    if had_saves and not record.saves and record.last_step is None:
        warn(f"{start} its checkpoints have been deleted or changed")
    elif earlier is None and interrupted:
        other = interrupted[-1].identity
        how = " with other settings or data" if other.is_like(identity) else ""
        warn(f"{start} the job's checkpoint belongs to {other}{how}")
    elif not records and not record.saves and resume_from():
        warn(f"{start} the job's checkpoint belongs to another training")
    elif record.saves and _has_other_data(record.identity, identity):
        warn(
            f"the training of {identity} resumes with other data or another seed than it began "
            "with; if the script splits its data at random, give that a fixed seed, or the "
            "validation rows may have been trained on"
        )
    record.identity, record.folder, record.run = identity, portable(folder), _this_run()
    record.job = os.environ.get("MUSTER_JOB_ID", "")
    record.generation += 1
    record.store()
    return record, earlier is not None
