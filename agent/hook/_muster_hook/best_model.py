"""Gives every node the checkpoint that a framework loads on all ranks, but wrote on only one."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import Any

from .training import _ranks
from .training._events import in_job

_CHUNK_BYTES = 64 << 20
# Loading the best model reads only the weights.
_TRAINING_STATE = ("optimizer", "scheduler", "rng_state")


def _spans_nodes(world_size: int) -> bool:
    is_joined = in_job() and _ranks.distributed() is not None
    return is_joined and world_size > int(os.environ.get("LOCAL_WORLD_SIZE", world_size))


def _sizes_under(path: Path) -> dict[str, int]:
    files = (file for file in [path, *path.rglob("*")] if file.is_file())
    return {
        str(file.relative_to(path)): file.stat().st_size
        for file in files
        if file == path or not file.name.startswith(_TRAINING_STATE)
    }


def _broadcast(file: Path, size: int, owner: int, is_wanted: bool) -> None:
    torch, dist = sys.modules["torch"], _ranks.distributed()
    partial = file.with_name(f"{file.name}.{dist.get_rank()}.partial")
    if is_wanted:
        file.parent.mkdir(parents=True, exist_ok=True)
    is_owner = dist.get_rank() == owner
    place = file if is_owner else partial if is_wanted else Path(os.devnull)
    with place.open("rb" if is_owner else "wb") as stream:
        for start in range(0, size, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, size - start)
            chunk = bytearray(stream.read(length) if is_owner else length)
            dist.broadcast(torch.frombuffer(chunk, dtype=torch.uint8), owner, _ranks.cpu_group())
            if not is_owner:
                stream.write(chunk)
    if is_wanted:
        partial.replace(file)


def _share(path: Path) -> Path:
    """Every rank calls it. Returns the path of its node's first rank, which has all files now."""
    _ranks.wait_for_all()
    own = _sizes_under(path) if _ranks.is_first_on_node() else None
    told = _ranks.gather((path, own))
    nodes = {rank: sizes for rank, (_, sizes) in enumerate(told) if sizes is not None}
    for name in sorted({name for sizes in nodes.values() for name in sizes}):
        owner = next(rank for rank, sizes in nodes.items() if name in sizes)
        if any(name not in sizes for sizes in nodes.values()):
            _broadcast(path / name, nodes[owner][name], owner, own is not None and name not in own)
    _ranks.wait_for_all()
    return Path(told[max(rank for rank in nodes if rank <= _ranks.distributed().get_rank())][0])


def patch_huggingface(module: Any) -> None:
    """Trainer loads the best model only on the nodes that have it, and says nothing of the rest."""
    trainer_class = module.Trainer
    save, load = trainer_class._save_checkpoint, trainer_class._load_best_model

    @functools.wraps(save)
    def _save_checkpoint(trainer: Any, *args: Any, **kwargs: Any) -> None:
        save(trainer, *args, **kwargs)
        if trainer.args.load_best_model_at_end and _spans_nodes(trainer.args.world_size):
            own = trainer.args.output_dir
            best, folder = _ranks.gather((trainer.state.best_model_checkpoint, own))[0]
            trainer.state.best_model_checkpoint = best and best.replace(folder, own, 1)

    @functools.wraps(load)
    def _load_best_model(trainer: Any) -> None:
        if _spans_nodes(trainer.args.world_size):
            state = trainer.state
            state.best_model_checkpoint = str(_share(Path(state.best_model_checkpoint)))
        load(trainer)

    trainer_class._save_checkpoint = _save_checkpoint
    trainer_class._load_best_model = _load_best_model


def patch_lightning(package: Any) -> None:
    """After `fit`, scripts test the best checkpoint on every rank."""
    fit = package.Trainer.fit

    @functools.wraps(fit)
    def fit_and_share(trainer: Any, *args: Any, **kwargs: Any) -> None:
        fit(trainer, *args, **kwargs)
        if not _spans_nodes(trainer.world_size):
            return
        own = os.environ["MUSTER_JOB_DIR"]
        for callback in trainer.checkpoint_callbacks:
            best, folder = _ranks.gather((getattr(callback, "best_model_path", ""), own))[0]
            if best and "://" not in best:
                callback.best_model_path = str(_share(Path(best.replace(folder, own, 1))))

    package.Trainer.fit = fit_and_share
