"""Makes a job's own launcher start the ranks that Muster placed.

accelerate and DeepSpeed are led into torch's launcher, so the rendezvous and SIGTERM are mended in
one place.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import signal
import socket
import sys
import time
from typing import Any

from . import gang, ranks
from .rescue import agent as rescue
from .training._events import emit, warn
from .training._job import precision

RANKS_FIX = "the job's `resources` set the ranks"
_RENDEZVOUS_FIX = "Muster sets the rendezvous"
# As kTimeToBegin in the agent's rescue_watch.cc.
_SECONDS_TO_BEGIN = 2

# To the ranks that torchrun has started last.
_listener: rescue.Listener | None = None


class _Placement:
    def __init__(self) -> None:
        self.nodes = int(os.environ["PET_NNODES"])
        self.ranks_here = int(os.environ["PET_NPROC_PER_NODE"])
        self.node_rank = int(os.environ["PET_NODE_RANK"])
        self.address = os.environ["PET_MASTER_ADDR"]
        self.port = int(os.environ["PET_MASTER_PORT"])
        host = f"[{self.address}]" if ":" in self.address else self.address
        self.endpoint = f"{host}:{self.port}"


def _is_per_node() -> bool:
    """Or a job of one rank, for which the modes come to the same."""
    return "PET_NNODES" in os.environ


def _note_launch() -> None:
    """For when a launcher is about to start ranks."""
    if _is_per_node():
        with contextlib.suppress(OSError, KeyError):
            ranks.launcher_mark().touch()
    elif ranks.is_open():
        gang.start_over("launcher", "the command starts a launcher")
    elif int(os.environ.get("WORLD_SIZE", "1")) > 1:
        warn("each of the job's ranks starts a launcher of its own; set `launch: per-node`")


def overrule(setting: str, given: object, used: object, fix: str) -> None:
    if given is not None and str(given) != str(used):
        warn(f"{setting}={given} is overruled by {used}, because {fix}")


def patch_torchrun(api: Any) -> None:
    launch_agent = api.launch_agent

    @functools.wraps(launch_agent)
    def launch_as_placed(config: Any, *args: Any, **kwargs: Any) -> Any:
        _note_launch()
        if _is_per_node():
            _place(config, _Placement())
            _number_workers()
        _let_workers_save()
        return launch_agent(config, *args, **kwargs)

    api.launch_agent = launch_as_placed


def _place(config: Any, placed: _Placement) -> None:
    nodes = ":".join(map(str, sorted({config.min_nodes, config.max_nodes})))
    overrule("torchrun's --nnodes", nodes, placed.nodes, RANKS_FIX)
    overrule("torchrun's --nproc-per-node", config.nproc_per_node, placed.ranks_here, RANKS_FIX)
    node_rank = config.rdzv_configs.get("rank")
    overrule("torchrun's --node-rank", node_rank, placed.node_rank, _RENDEZVOUS_FIX)
    own_endpoints = (placed.endpoint, f"{placed.address}:{placed.port}")
    if config.rdzv_backend != "static" or config.rdzv_endpoint not in own_endpoints:
        warn(
            "torchrun's --standalone, --rdzv-* and --master-* flags are overruled, because "
            + _RENDEZVOUS_FIX
        )
    config.min_nodes = config.max_nodes = placed.nodes
    config.nproc_per_node = placed.ranks_here
    config.rdzv_backend = "static"
    config.rdzv_endpoint = placed.endpoint
    config.rdzv_configs["rank"] = placed.node_rank
    config.run_id = os.environ.get("MUSTER_JOB_ID", "none")
    config.local_addr = os.environ.get("PET_LOCAL_ADDR")
    # Alone, torchrun would restart only this node's ranks, and they would wait for the others.
    restarts = config.max_restarts if placed.nodes > 1 else 0
    config.max_restarts -= restarts
    emit({"launcher": {"restarts": restarts}})


@functools.lru_cache(maxsize=None)  # noqa: UP033 - functools.cache needs Python 3.9
def _number_workers() -> None:
    agent: Any = sys.modules["torch.distributed.elastic.agent.server.local_elastic_agent"]
    start = agent.start_processes

    def start_processes(*args: Any, **kwargs: Any) -> Any:
        global _listener
        # It restarts them itself, so the coordinator has had no say.
        told = _listener.read() if _listener else {}
        if "objection" in told:
            warn(f"the steps since the last checkpoint are lost, because {told['objection']}")
        elif "saved" in told:
            os.environ["MUSTER_RESUME_FROM"] = told["saved"]
        # torchrun's store still has the addresses of the ranks before, so new ones get their own.
        store = _own_store() if _listener else {}
        _listener = rescue.Listener()
        for env in kwargs["envs"].values():
            env.update(store)
            env["MUSTER_RANK"] = env["RANK"]
            count = int(env["TORCHELASTIC_RESTART_COUNT"]) + int(os.environ["MUSTER_RESTART_COUNT"])
            env["TORCHELASTIC_RESTART_COUNT"] = str(count)
        return start(*args, **kwargs)

    agent.start_processes = start_processes


def _own_store() -> dict[str, str]:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return {"TORCHELASTIC_USE_AGENT_STORE": "False", "MASTER_PORT": str(probe.getsockname()[1])}


def _await_rescue(workers: Any, grace: float) -> None:
    """The agent does not see a rank fail until its launcher has ended."""
    handlers = getattr(workers, "subprocess_handlers", {}).values()
    codes = [handler.proc.poll() for handler in handlers]
    if _listener is None or not any(codes) or "ready" not in _listener.read():
        return
    with contextlib.suppress(OSError):
        rescue.lost_rank_mark().touch()
    start = time.monotonic()
    while any(handler.proc.poll() is None for handler in handlers):
        told = _listener.read()
        limit = grace if "saving" in told else _SECONDS_TO_BEGIN
        if "saved" in told or "objection" in told or time.monotonic() - start > limit:
            return
        time.sleep(0.02)


@functools.lru_cache(maxsize=None)  # noqa: UP033 - functools.cache needs Python 3.9
def _let_workers_save() -> None:
    """torchrun signals data-loader workers too, which crashes a rank, and kills after 30 s."""
    processes = sys.modules["torch.distributed.elastic.multiprocessing.api"]
    close_all, close_one = processes.PContext.close, processes.SubprocessHandler.close
    grace = math.ceil(float(os.environ.get("MUSTER_GRACE_SECONDS", "30")))

    def close_in_grace(self: Any, death_sig: Any = None, *args: Any, **kwargs: Any) -> None:
        if death_sig is None:  # A rank has failed, so the others cannot save together.
            _await_rescue(self, grace)
            close_all(self, death_sig, *args, **kwargs)
        else:
            close_all(self, death_sig, timeout=grace)

    def close_only_rank(self: Any, death_sig: Any = None) -> None:
        is_python = os.path.basename(self.proc.args[0]).startswith("python")
        if is_python and death_sig == signal.SIGTERM:
            self.proc.terminate()
        else:
            close_one(self, death_sig)

    processes.PContext.close = close_in_grace
    processes.SubprocessHandler.close = close_only_rank


def patch_accelerate(launch: Any) -> None:
    validate = launch._validate_launch_command

    def validate_as_placed(args: Any) -> Any:
        _note_launch()
        if not _is_per_node():
            return validate(args)
        # For a CPU or one GPU it would start a single process with no rank, which trains alone.
        launch.simple_launcher = launch.multi_gpu_launcher
        placed = _Placement()
        settings = _accelerate_settings(placed)
        flags = {name: getattr(args, name, None) for name in settings}
        vars(args).update({name: value for name, (value, _) in settings.items()})
        args.multi_gpu = args.multi_gpu and args.num_processes > 1  # Else it refuses.
        result = validate(args)
        config_file = result[1]
        for name, (value, fix) in settings.items():
            is_flag = flags[name] is not None
            given = flags[name] if is_flag else getattr(config_file, name, None)
            if given == "fp8" and value == "bf16":  # It computes the rest in bf16.
                args.mixed_precision = given
            else:
                overrule(f"accelerate's {'--' if is_flag else ''}{name}", given, value, fix)
        args.same_network = True
        args.rdzv_backend = "static"
        args.deepspeed_multinode_launcher = "standard"  # The others log in to the nodes.
        if args.cpu or getattr(args, "use_cpu", False):
            os.environ["ACCELERATE_USE_CPU"] = "true"
        return result

    launch._validate_launch_command = validate_as_placed


def _accelerate_settings(placed: _Placement) -> dict[str, tuple[object, str]]:
    mixed_precision = "no" if precision() == "fp32" else precision()
    return {
        "num_machines": (placed.nodes, RANKS_FIX),
        # accelerate only divides it by the machines again, so uneven nodes work too.
        "num_processes": (placed.nodes * placed.ranks_here, RANKS_FIX),
        "gpu_ids": ("all", RANKS_FIX),
        "machine_rank": (placed.node_rank, _RENDEZVOUS_FIX),
        "main_process_ip": (placed.address, _RENDEZVOUS_FIX),
        "main_process_port": (placed.port, _RENDEZVOUS_FIX),
        "mixed_precision": (mixed_precision, "the job's `precision` sets it"),
    }


def patch_deepspeed(runner: Any) -> None:
    """Its own launcher needs ssh or a host file, and replaces the device mask."""
    own_main = runner.main

    def main(args: list[str] | None = None) -> None:
        given = runner.parse_args(args)
        _note_launch()
        if given.autotuning or not _is_per_node():
            own_main(args)
        else:
            _launch_for_deepspeed(given, runner.parse_args(["script"]))

    runner.main = main


def _launch_for_deepspeed(given: Any, defaults: Any) -> None:
    from torch.distributed import run

    placed = _Placement()
    flags = {name: value for name, value in vars(given).items() if value != vars(defaults)[name]}
    overrule("deepspeed's --num_nodes", flags.get("num_nodes"), placed.nodes, RANKS_FIX)
    overrule("deepspeed's --num_gpus", flags.get("num_gpus"), placed.ranks_here, RANKS_FIX)
    understood = ("num_nodes", "num_gpus", "module", "no_python", "no_local_rank")
    ignored = [name for name in flags if name not in understood and not name.startswith("user_")]
    if ignored:
        names = ", ".join(f"--{name}" for name in ignored)
        warn(f"deepspeed runs without {names}, because Muster places and starts the ranks")
    os.environ.update(
        CROSS_RANK=str(placed.node_rank),
        CROSS_SIZE=str(placed.nodes),
        LOCAL_SIZE=str(placed.ranks_here),
    )
    args = run.parse_args([given.user_script])
    args.module, args.no_python = given.module, given.no_python
    local_rank = [] if given.no_local_rank else ["--local_rank=${local_rank}"]
    args.training_script_args = local_rank + given.user_args
    run.run(args)
