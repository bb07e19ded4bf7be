"""Measures what the agent's Python hook costs a job. Usage: python_hook.py"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOOK = Path(__file__).resolve().parents[1] / "agent" / "hook"

AUTOCAST = """
import timeit, torch
def enter():
    with torch.autocast("cpu", torch.bfloat16):
        pass
print(min(timeit.repeat(enter, number=5000, repeat=20)) / 5000)"""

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


def last_number(source: str, env: dict[str, str]) -> float:
    return float(subprocess.check_output([sys.executable, "-c", source], env=env).split()[-1])


def start_seconds(env: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", ""], env=env, check=True)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        plain = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        hooked = plain | {
            "PYTHONPATH": str(HOOK),
            "MUSTER_EVENTS": f"{folder}/events",
            "MUSTER_PRECISION_GUARD": "steer",
        }
        for name, env in (("without the hook", plain), ("with the hook", hooked)):
            start = min(start_seconds(env) for _ in range(100))
            autocast = last_number(AUTOCAST, env)
            print(f"{name}: Python starts in {start * 1e3:.1f} ms", end=", ")
            print(f"an autocast takes {autocast * 1e6:.2f} us")
        print(f"two ranks agree whether to stop in {last_number(AGREEMENT, hooked) * 1e6:.0f} us")


if __name__ == "__main__":
    main()
