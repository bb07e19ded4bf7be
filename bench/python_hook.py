"""Measures what the agent's Python hook costs a job. Usage: python_hook.py BUILD_TREE"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HOOK = Path(__file__).resolve().parents[1] / "agent" / "hook"

# The hook's cost does not grow with the model, so the smallest step shows it best.
STEP = """
import timeit, torch
net = torch.nn.Linear(8, 8)
optimizer = torch.optim.AdamW(net.parameters(), 1e-9)
scaler = torch.amp.GradScaler("cpu", enabled=DTYPE is torch.float16)
batch = torch.ones(2, 8)
def step():
    optimizer.zero_grad()
    with torch.autocast("cpu", DTYPE):
        loss = net(batch).float().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
print(min(timeit.repeat(step, number=50, repeat=100)) / 50)"""

AGREEMENT = """
import os, timeit, torch.distributed as dist
from _muster_hook.training import should_stop
rank = int(os.fork() == 0)
store = f"file://{os.environ['MUSTER_EVENTS']}.store"
dist.init_process_group("gloo", store, rank=rank, world_size=2)
seconds = min(timeit.repeat(should_stop, number=200, repeat=10)) / 200
dist.destroy_process_group()
if rank == 0:
    os.wait()
    print(seconds)"""

# Each rank sends its state to the keepers at each step. Part of that cost grows with the number of
# tensors, so this has as many as GPT-2.
TRAINER = """
import os, statistics, tempfile, time, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
port = store.port
del store
rank = int(os.fork() == 0)
os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
times = []
class Clock(TrainerCallback):
    def on_step_end(self, *args, **kwargs):
        times.append(time.perf_counter())
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=8, n_head=1))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (4096, 8))]
with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(folder, max_steps=200, save_strategy="no", use_cpu=True)
    args.disable_tqdm = True
    Trainer(model, args, train_dataset=rows, callbacks=[Clock()]).train()
if rank == 0:
    os.wait()
    print(statistics.median(after - before for before, after in zip(times, times[1:])))"""


def last_number(source: str, env: dict[str, str]) -> float:
    return float(subprocess.check_output([sys.executable, "-c", source], env=env).split()[-1])


def start_seconds(env: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", ""], env=env, check=True)
    return time.perf_counter() - started


def compare(
    what: str, measure: Callable[[dict[str, str]], float], runs: int, *envs: dict[str, str]
) -> None:
    """The best of runs that take turns."""
    times = [[measure(env) for env in envs] for _ in range(runs)]
    plain, hooked = (min(column) * 1e6 for column in zip(*times, strict=True))
    print(f"{what} in {plain:.0f} us without the hook, and {hooked - plain:+.1f} us with it")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        plain = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        plain.pop("PYTHONDONTWRITEBYTECODE", None)
        hooked = plain | {
            "PYTHONPATH": str(HOOK),
            "LD_PRELOAD": str(Path(sys.argv[1], "agent", "hook", "preload.so").resolve()),
            "MUSTER_HOOK": str(HOOK),
            "MUSTER_EVENTS": f"{folder}/events",
            "MUSTER_CHECKPOINT_DIR": f"{folder}/checkpoints",
            "MUSTER_PRECISION_GUARD": "steer",
            "MUSTER_LAUNCH_SOURCE": "guessed",
        }
        compare("Python starts", start_seconds, 100, plain, hooked)
        for dtype in ("bfloat16", "float16"):
            step = functools.partial(last_number, STEP.replace("DTYPE", f"torch.{dtype}"))
            compare(f"a step in {dtype} runs", step, 5, plain, hooked)
        saving = hooked | {"MUSTER_AUTO_CHECKPOINT": "1", "MUSTER_JOB_DIR": folder}
        step = functools.partial(last_number, TRAINER)
        compare("a step of Trainer on two ranks runs", step, 3, plain, saving)
        print(f"two ranks agree whether to stop in {last_number(AGREEMENT, hooked) * 1e6:.0f} us")


if __name__ == "__main__":
    main()
