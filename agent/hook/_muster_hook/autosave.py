"""Saves a training when its script does not, and announces its checkpoints."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import last_good, optional, resume
from .identity import Identity
from .training import _ranks
from .training._events import emit, say, warn
from .training._job import announce_checkpoint, checkpoint_dir, is_lasting, job_dir
from .training._stop import SIGNAL, exit_stopped

_SECONDS_BETWEEN_SAVES = 600
# Training for this many times as long as a save takes keeps its cost under 2%.
_TRAINING_PER_SAVE = 60
_FINISHED_KEPT = 4
_DUE, _STOP = 1, 2
_RESCUED = "checkpoint-{}-rescued-by-{}"

# The folders of this process's finished trainings. A later attempt would repeat one without a save.
_finished: list[Path] = []


def is_on() -> bool:
    return os.environ.get("MUSTER_AUTO_CHECKPOINT") == "1"


def spans_group(ranks: int) -> bool:
    """If not, some ranks of the process group would never answer those that train."""
    dist = _ranks.distributed()
    return bool(ranks == (dist.get_world_size() if dist else 1))


def _link(source: Path, target: Path) -> None:
    if source.is_dir():
        for entry in source.iterdir():
            _link(entry, target / entry.name)
    elif source.exists():  # On most nodes, a framework writes nothing.
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source.resolve(), target)
        except FileExistsError:
            pass  # By another node, on shared storage.
        except OSError:
            shutil.copyfile(source, target)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _remove_saves(folder: Path, but: list[Path]) -> None:
    for path in folder.glob("checkpoint-*"):
        if path not in but:
            _remove(path)


def _tidy_up(folder: Path, owner: int) -> None:
    """On a shared disk, nothing else would remove it."""
    if os.getpid() == owner and not SIGNAL.received and not hasattr(sys, "last_value"):
        _remove(folder)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()


def _listing(path: Path, files: dict[str, list[int]], notes: dict[str, Any]) -> dict[str, Any]:
    return {"path": resume.portable(path), "files": files, "job_dir": str(job_dir()), **notes}


class Autosave:
    """For one call of `train` or `fit`. Every rank makes one, and makes the same calls."""

    def __init__(
        self, identify: Callable[[], Identity], folder: str, find: Callable[[Path], Path | None]
    ) -> None:
        dist = _ranks.distributed()
        self._leads = not dist or dist.get_rank() == 0
        self._tidies = not dist or _ranks.is_first_on_node()
        taken: Any = None
        if self._leads:
            try:
                taken = resume.take_up(identify(), folder, find)
            except Exception as error:
                taken = repr(error)
        taken = _ranks.gather(taken)[0]
        if isinstance(taken, str):
            raise RuntimeError(taken)
        self._record: resume.Record = taken[0]
        self.is_repeated: bool = taken[1]
        self.last_step = self._record.last_step
        self.resumed: dict[str, Any] = self._record.saves[-1] if self._record.saves else {}
        self.checkpoint = job_dir() / self.resumed["path"] if self.resumed else None
        # Within an attempt, the other nodes lack what an earlier one has just rewritten.
        if _ranks.on_any_rank(self.checkpoint is not None and not self.checkpoint.exists()):
            self.resumed, self.checkpoint = {}, None
        if self.checkpoint is not None and self._leads:
            say(f"resuming from {os.path.relpath(self.checkpoint)}")

        self._is_stored = job_dir() in checkpoint_dir().resolve().parents
        self._folder = (
            job_dir() / resume.AUTOSAVE / self._record.name
            if self._is_stored
            else checkpoint_dir().resolve() / f"autosave-{self._record.job}" / self._record.name
        )
        self._interval = float(os.environ.get("MUSTER_AUTOSAVE_SECONDS") or _SECONDS_BETWEEN_SAVES)
        self._saved_at = time.monotonic()
        self._cost = 0.0
        # What the ranks have agreed on in this step's exchange, which spares `poll` a collective.
        self.agreed_wish: int | None = None
        if self._tidies and any(self._folder.glob(_RESCUED.format("*", "*"))):
            self._prune(2)
        if _ranks.is_first():
            emit({"resumption": "automatic"})

    def wish(self) -> int:
        """This rank's. The highest of all ranks' counts."""
        is_due = self._can_afford() and time.monotonic() - self._saved_at >= self._interval
        return _STOP if SIGNAL.received else _DUE if is_due and self._leads else 0

    def poll(self) -> tuple[bool, bool]:
        """Whether to stop, and whether a save is due."""
        wish, self.agreed_wish = self.agreed_wish, None
        if wish is None:
            wish = _ranks.highest(self.wish())
        return wish == _STOP, wish == _DUE

    def save(self, name: str, write: Callable[[Path], None], **notes: Any) -> bool:
        """Has `write` save to a path of Muster's own. A failure does not end the training."""
        start, path, has_failed = time.monotonic(), self._folder / name, False
        if self._tidies:
            _remove(path)
        _ranks.wait_for_all()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write(path)
        except Exception as error:
            warn(f"Muster could not save the training: {type(error).__name__}: {error}")
            has_failed = True
        has_failed = _ranks.on_any_rank(has_failed)
        if not has_failed:
            self._announce(path, notes)
        elif self._tidies:
            _remove(path)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start
        return not has_failed

    def save_alone(self, step: int, rank: int, write: Callable[[Path], None], **notes: Any) -> Path:
        """For a survivor. Its folder brings the record along, since rank 0's node may be lost."""
        path: Path = self._folder / _RESCUED.format(step, rank)
        partial = path.with_suffix(".partial")
        for old in (path, partial):
            _remove(old)
        try:
            partial.mkdir(parents=True)
            write(partial)
            record = dataclasses.replace(self._record, last_step=None)
            record.add(_listing(path, resume.stamps(partial), {"is_rescue": True, **notes}))
            record.write_in(partial)
            partial.rename(path)
        finally:
            _remove(partial)
        return path

    @contextlib.contextmanager
    def rescuing(self) -> Iterator[None]:
        """A survivor's save would train one batch twice without its replay."""
        what = "prepare for the loss of a rank"
        with contextlib.nullcontext() if self.resumed.get("is_rescue") else optional(what):
            yield

    def stop(self, step: int, name: str, write: Callable[[Path], None], **notes: Any) -> None:
        exit_stopped(step, has_saved=self.save(name, write, **notes))

    def keep(self, path: Path, name: str, **notes: Any) -> None:
        """Takes a checkpoint that the script has saved, once each rank has written its part."""
        if not _ranks.on_any_rank(not is_lasting(path)):
            self._announce(path, notes)
            self._saved_at = time.monotonic()
        elif _ranks.on_any_rank(self._leads and self._can_afford()):
            self.save(name, lambda target: _link(path, target) if self._tidies else None, **notes)

    def finish(self, step: int) -> None:
        self._record.last_step = step
        if self._leads:
            self._record.store()
        if not self._tidies:
            return
        self._prune(1)
        _finished.append(self._folder)
        if len(_finished) > _FINISHED_KEPT:
            _remove_saves(_finished.pop(0), but=[])
        if not self._is_stored:
            atexit.register(_tidy_up, self._folder, os.getpid())

    def _can_afford(self) -> bool:
        return time.monotonic() - self._saved_at >= self._cost * _TRAINING_PER_SAVE

    def _announce(self, path: Path, notes: dict[str, Any]) -> None:
        files: dict[str, list[int]] = {}
        for part in reversed(_ranks.gather(resume.stamps(path) if self._tidies else {})):
            files.update(part)  # As in a snapshot, the lowest rank's file keeps a path.
        if path.is_file():  # Lightning gives torch.save no path to note.
            last_good.note_save(path)
        self._record.add(_listing(path, files, {**notes, "is_in_doubt": last_good.is_keeping}))
        if self._leads:
            self._record.store()
        announce_checkpoint(path.absolute())
        if self._tidies:
            self._prune(2)  # The one before may still be the last that is stored.

    def _prune(self, count: int) -> None:
        kept = [job_dir() / save["path"] for save in self._record.saves[-count:]]
        _remove_saves(self._folder, but=kept)
        for save in self._record.saves[:-count]:
            path = job_dir() / save["path"]
            if path.parent.parent.name.startswith("autosave-j-") and path not in kept:
                _remove(path)  # Of the job that this one goes on from.


def moved(value: Any, old: str, new: str) -> Any:
    """The value, with every path under `old` now under `new`."""
    if isinstance(value, dict):
        return {moved(key, old, new): moved(item, old, new) for key, item in value.items()}
    if isinstance(value, str) and (value + "/").startswith(old + "/"):
        return new + value[len(old) :]
    return value


def warn_unless_lasting(setting: str, folder: str) -> None:
    if "://" not in folder and not is_lasting(folder):
        warn(
            f"{setting} {folder!r} is outside the job's folder and its `mounts`: the training "
            "still resumes, but an earlier best checkpoint may not reach the next attempt"
        )
