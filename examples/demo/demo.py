"""`make demo`: trains on this machine, then on a simulated mixed fleet.

Usage: demo.py FOLDER_OF_PROGRAMS
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
JOB = "examples/tiny/job.yaml"
# A CPU emulates the simulated cards' 16-bit arithmetic, slowly, so their model is very small.
SMALL = "examples/demo/small.yaml"


class Cluster:
    def __init__(self, muster: Path, config: Path) -> None:
        self.muster = muster
        self.env = {**os.environ, "MUSTER_CONFIG": str(config)}

    def show(self, command: str, expected_code: int = 0) -> None:
        """Runs a command as the user would type it."""
        print(f"\n$ muster {command}", flush=True)
        arguments = [str(self.muster), *shlex.split(command)]
        code = subprocess.run(arguments, env=self.env, cwd=ROOT, check=False).returncode
        if code != expected_code:
            sys.exit(f"error: that command exited with {code}, not {expected_code}")

    def read(self, *arguments: str) -> Any:
        command = [str(self.muster), *arguments, "-o", "json"]
        return json.loads(subprocess.check_output(command, env=self.env, cwd=ROOT))

    def expect_precision(self, job: str, precision: str) -> None:
        if (assigned := self.read("status", job)["precision"]) != precision:
            sys.exit(f"error: job {job} got {assigned}, not {precision}")


@contextmanager
def up(muster: Path, flags: str) -> Iterator[Cluster]:
    print(f"\n$ muster up {flags}", flush=True)
    with tempfile.TemporaryDirectory(prefix="muster-demo-") as folder:
        command = [str(muster), "up", "--dir", folder, "--listen", "127.0.0.1:0", *flags.split()]
        log = Path(folder) / "up.log"
        with (
            log.open("w") as errors,
            subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            try:
                # It prints its nodes once they have all joined.
                if process.stdout is None or not process.stdout.readline():
                    sys.exit(log.read_text())
                yield Cluster(muster, Path(folder) / "admin.yaml")
            finally:
                process.terminate()


def heading(text: str) -> None:
    print(f"\n{'=' * 79}\n{text}\n{'=' * 79}", flush=True)


def hardware_flags(cluster: Cluster, can_use_gpus: bool) -> str:
    """A GPU on each agent; or the machine's only GPU; or the CPUs of both."""
    nodes = cluster.read("nodes")["nodes"]
    with_gpu = sum(any(d["vendor"] == "nvidia" for d in node["devices"]) for node in nodes)
    if not can_use_gpus or with_gpu == 0:
        return "--nodes 2"
    return f"--gpus {with_gpu} --nodes {with_gpu} --precision auto --set resources.vendors=nvidia"


def train_on_this_machine(muster: Path) -> None:
    heading("1. Two agents divide this machine, and train in its best native precision")
    build = subprocess.check_output([muster.with_name("muster-trainer"), "--version"], text=True)
    with up(muster, "--agents 2") as cluster:
        cluster.show("nodes")
        cluster.show(f"run {JOB} {hardware_flags(cluster, 'NCCL' in build)}")


def train_on_a_mixed_fleet(muster: Path) -> None:
    heading("2. A simulated fleet: A100s run bf16 natively, and T4s would only emulate it")
    inventories = " ".join(f"--inventory examples/inventories/{n}.yaml" for n in ("a100", "t4"))
    with up(muster, inventories) as cluster:
        cluster.show("nodes")
        cluster.show(f"submit {SMALL} --name first --set trainer.steps=1000000")
        cluster.show("why first")
        cluster.expect_precision("first", "bf16")
        print("\nThe A100s are taken, so the next job falls back, and scales its loss.")
        cluster.show(f"run {SMALL} --name second")
        cluster.expect_precision("second", "fp16")
        print("\nA job that insists on bf16 for four GPUs is refused at once.")
        cluster.show(f"submit {SMALL} --name third --gpus 4 --precision bf16", expected_code=3)
        cluster.show("stop first")
        cluster.show("jobs")


def main() -> None:
    muster = Path(sys.argv[1]).absolute() / "muster"
    train_on_this_machine(muster)
    train_on_a_mixed_fleet(muster)
    heading("3. Nothing is left running. Now try your own script")
    print(f"\n  {shlex.quote(str(muster))} run -- python train.py\n")
    print(f"or your own text, with a copy of {JOB}.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
