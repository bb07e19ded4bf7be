"""Finds out from what the processes do whether the launch mode suits the script.

MUSTER_LAUNCH_SOURCE says whether the mode is `named` by the job, `guessed` from its command or
`learnt` from an attempt. MUSTER_RANK is the rank that Muster or an adapted launcher gave a process.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import inspect
import os
import sys
import time
from pathlib import Path
from typing import Any

from . import callers, gang, optional, steps
from .training._events import emit, warn
from .training._ranks import distributed

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "CROSS_RANK", "NODE_RANK")
# These read the rank whatever the script does with it.
_FRAMEWORKS = (
    *("_muster_hook", "muster", "sitecustomize", "_muster_start", "torch", "torchmetrics"),
    *("accelerate", "datasets", "deepspeed", "peft", "transformers", "trl", "wandb"),
    *("lightning", "lightning_fabric", "lightning_utilities", "pytorch_lightning"),
)
# These tell nodes apart, and not work.
_OF_THE_NODE = ("MUSTER_", "CUDA_", "HIP_", "ROCR_", "NCCL_", "GLOO_", "OMP_", "LD_", "PYTHON")
_OF_THE_NODE_BY_NAME = ("HOME", "HOSTNAME", "PATH", "PWD", "TMPDIR", "USER", "HF_HOME")
_SPREADING_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
# For child processes: this rank has joined the job's process group, so what they do is its affair.
_JOINED = "MUSTER_HAS_JOINED"
_SECONDS_FOR_GLOO = 0.02
_MOST_WAITS_FOR_GLOO = 100

_has_left_group = False


def is_open() -> bool:
    return os.environ.get("MUSTER_LAUNCH_SOURCE", "named") != "named"


def world_size() -> int:
    return int(os.environ.get("MUSTER_WORLD_SIZE", "1"))


def launcher_mark() -> Path:
    """It exists once a launcher has run on this node."""
    return Path(os.environ["MUSTER_EVENTS"]).with_name("has-launcher")


def _variables_read() -> dict[str, str]:
    """Those of the script's that may differ between ranks."""
    reads = dict(getattr(os.environ, "muster_reads", {}))
    return {
        name: value
        for (name, module, file, line), value in reads.items()
        # A line that has read this one too goes through them all.
        if ("MUSTER_LAUNCH_SOURCE", module, file, line) not in reads
        and callers.package_of(module) not in _FRAMEWORKS
        and not callers.is_standard(file)
        and (name in _RANK_VARIABLES or callers.is_own_code(module, file))
        and not name.startswith(_OF_THE_NODE)
        and name not in _OF_THE_NODE_BY_NAME
    }


def reads_its_rank() -> bool:
    return not _variables_read().keys().isdisjoint(_RANK_VARIABLES)


def _is_spawned() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def _is_rank() -> bool:
    """Whether it is one of several that Muster started, and has made no use of that."""
    return "MUSTER_RANK" in os.environ and _JOINED not in os.environ


def uses_its_rank() -> bool:
    """Whether it has joined the job's process group, or has asked which rank it is."""
    reads = dict(getattr(os.environ, "muster_reads", {}))
    asks_muster = any(
        name == "MUSTER_RANK" and callers.is_own_code(module, file)
        for name, module, file, _ in reads
    )
    return not _is_rank() or reads_its_rank() or asks_muster or distributed() is not None


def _check_is_launched() -> None:
    is_guess = os.environ["MUSTER_LAUNCH_SOURCE"] == "guessed"
    if is_guess and not _is_spawned() and not launcher_mark().exists():
        gang.start_over("needs_ranks", "the command runs no launcher before it trains")


def _check_group(rank: int, size: int, is_own_code: bool) -> None:
    """For a process that is about to join a group of that size."""
    # A library, such as an inference engine, may make a group of one for its own ends.
    is_own_rank = is_own_code and _is_spawned() and not reads_its_rank()
    if _JOINED in os.environ or (size == 1 and not is_own_rank):
        return
    if "MUSTER_RANK" in os.environ:
        if _is_spawned() or (rank, size) != (int(os.environ["MUSTER_RANK"]), world_size()):
            gang.start_over("spawns", "the script starts its own ranks")
        os.environ[_JOINED] = "1"
    elif size < 0:
        _check_is_launched()
    elif size < world_size() and os.environ.get("CROSS_SIZE", "1") != "1":
        gang.start_over("spawns", "the script starts its own ranks, which do not span the nodes")
    elif 1 < size < world_size():
        warn(f"the script starts only {size} ranks, and the job has {world_size()}")


def _watch_groups(dist: Any) -> None:
    join = dist.init_process_group
    signature = inspect.signature(join)

    def number(given: dict[str, Any], name: str) -> int:
        """From the arguments, the URL or the environment, as torch does."""
        url = str(given.get("init_method")).replace("?", "&").split("&")
        in_url = [part.partition("=")[2] for part in url if part.startswith(name + "=")]
        if given.get(name) not in (None, -1):
            return int(given[name])
        return int(in_url[0] if in_url else os.environ.get(name.upper(), -1))

    @functools.wraps(join)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        with optional("check the script's process group"):
            given = signature.bind(*args, **kwargs).arguments
            is_own_code = callers.is_own_frame(sys._getframe(1))
            _check_group(number(given, "rank"), number(given, "world_size"), is_own_code)
        return join(*args, **kwargs)

    dist.init_process_group = dist.distributed_c10d.init_process_group = init_process_group


def _watch_data_parallel(torch: Any) -> None:
    initialize = torch.nn.DataParallel.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if _is_rank() and gang.HAS_CARDS and not reads_its_rank():
            gang.start_over("spreads", "the script uses DataParallel")
        initialize(self, *args, **kwargs)

    torch.nn.DataParallel.__init__ = __init__


def _gpus_in_use() -> int:
    if gang.IS_SIMULATED:
        from .simulated_cuda import used_devices

        return len(used_devices)
    backend = getattr(sys.modules["torch"], gang.DEVICE)
    if gang.DEVICE == "cpu" or not backend.is_initialized():
        return 0
    return sum(backend.memory_allocated(i) > 0 for i in range(backend.device_count()))


def _look_at_first_step() -> None:
    dist = distributed()
    if dist and dist.get_world_size() > 1:
        return
    if "MUSTER_RANK" not in os.environ:
        return _check_is_launched()
    if not _is_rank():
        return
    if not reads_its_rank():
        if _is_spawned():
            gang.start_over("spawns", "the script trains in processes that it starts itself")
        if _gpus_in_use() > 1:
            gang.start_over("spreads", "the script spreads its model over several GPUs")
    # The coordinator compares the ranks. The job's folder may have another path on each node.
    training = digest(sys.argv, os.getcwd(), sorted(_variables_read().items()))
    _tell_lone_training(training)
    _watch_first_save(training)


def digest(*facts: object) -> str:
    told = repr(facts).replace(os.environ["MUSTER_JOB_DIR"], "")
    return hashlib.sha256(told.encode()).hexdigest()[:16]


def _tell_lone_training(*digests: str) -> None:
    emit({"lone_training": {"rank": int(os.environ["MUSTER_RANK"]), "digest": " ".join(digests)}})


def _watch_first_save(training: str) -> None:
    """However the ranks differ, all but one are wasted if they save their models to one file."""
    torch: Any = sys.modules["torch"]
    save, is_first = torch.save, True

    @functools.wraps(save)
    def save_and_tell(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_first
        file = f if isinstance(f, (str, os.PathLike)) else getattr(f, "name", None)
        if is_first and isinstance(file, (str, os.PathLike)):
            is_first = False
            place = digest(os.environ.get("MUSTER_NODE"), os.path.realpath(file))
            _tell_lone_training(training, place)
        return save(obj, f, *args, **kwargs)

    torch.save = save_and_tell


def _running_threads() -> int:
    count = 0
    for path in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            count += b") R " in path.read_bytes()
    return count


def _watch_leaving(dist: Any) -> None:
    """A group's threads outlive destroy_process_group for as long as a model holds the group."""
    leave = dist.destroy_process_group

    @functools.wraps(leave)
    def destroy_process_group(*args: Any, **kwargs: Any) -> Any:
        global _has_left_group
        _has_left_group = True
        return leave(*args, **kwargs)

    dist.destroy_process_group = dist.distributed_c10d.destroy_process_group = destroy_process_group


def _let_gloo_finish() -> None:
    """Its threads free a collective's tensors after it returns, and abort if Python has gone."""
    if not _has_left_group and not distributed():
        return
    quiet_looks = 0
    for _ in range(_MOST_WAITS_FOR_GLOO):
        time.sleep(_SECONDS_FOR_GLOO)
        # On a busy machine they may not have had their turn yet. One look is not enough, since a
        # thread that waits for the interpreter's lock seems to be asleep.
        quiet_looks = quiet_looks + 1 if _running_threads() <= 1 else 0
        if quiet_looks == 2:
            return


def install(torch: Any) -> None:
    atexit.register(_let_gloo_finish)
    if hasattr(sys.modules.get("torch.distributed"), "destroy_process_group"):
        _watch_leaving(torch.distributed)
    if not is_open():
        return
    # Every read of a variable costs a little until then.
    steps.on_first_backward(getattr(os.environ, "muster_stop_recording", lambda: None))
    if world_size() == 1:
        return
    steps.on_first_backward(_look_at_first_step)
    _watch_data_parallel(torch)
    if torch.distributed.is_available():
        _watch_groups(torch.distributed)


def patch_loading(module: Any) -> None:
    """Before the load, in which the ranks would fill each other's cards."""
    if not is_open() or not gang.HAS_CARDS or os.environ.get("LOCAL_SIZE", "1") == "1":
        return
    load = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(load)
    def from_pretrained(cls: Any, *args: Any, **kwargs: Any) -> Any:
        spreads = kwargs.get("device_map") in _SPREADING_MAPS and "MUSTER_RANK" in os.environ
        if spreads and os.environ["MUSTER_LAUNCH"] == "per-gpu" and not reads_its_rank():
            gang.start_over("spreads", "the script spreads its model with `device_map`")
        return load(cls, *args, **kwargs)

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def patch_accelerator(module: Any) -> None:
    """A lone rank has torchrun's variables and its process group, but its model gets no DDP."""
    prepare, ask = module.Accelerator.prepare_model, module.Accelerator.distributed_type.fget
    is_preparing = False

    def distributed_type(self: Any) -> Any:
        kind = ask(self)
        is_alone = is_preparing and self.num_processes == 1 and kind.value.startswith("MULTI_")
        return type(kind).NO if is_alone else kind

    @functools.wraps(prepare)
    def prepare_model(self: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_preparing
        is_preparing = True
        try:
            return prepare(self, *args, **kwargs)
        finally:
            is_preparing = False

    module.Accelerator.distributed_type = property(distributed_type)
    module.Accelerator.prepare_model = prepare_model
