"""Fine-tunes with muster-trainer and with transformers + PEFT, in turns, and compares them."""

import argparse
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import transformers

ROOT = Path(__file__).resolve().parents[1]
ROWS = ("muster", "peft", "peft-compiled")
MEAN_EXAMPLE_TOKENS = 140  # Of the example that a token of write_examples is in.


@dataclass
class Result:
    tokens_per_second: float
    peak_bytes: float
    first_step_starts: float
    first_step_ends: float
    loss: float


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds bin/muster-trainer")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("bf16", "fp16", "fp32"), help="default: the best")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--micro-batch-size", type=int, default=4)
    parser.add_argument("--sequence-length", type=int, default=256)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def write_examples(path: Path, tokens: int) -> None:
    """Stretches of 15 to 150 words. Every token is a target, which spares the trainer nothing."""
    words = (ROOT / "examples" / "tiny" / "sample.txt").read_text().split()
    choice = random.Random(1)
    with path.open("w") as file:
        for _ in range(max(500, tokens // 50)):
            start = choice.randrange(len(words) - 150)
            text = " ".join(words[start : start + choice.randint(15, 150)])
            print(json.dumps({"text": text}), file=file)


def command_for(row: str, options: argparse.Namespace, data: Path) -> list[str]:
    shared = ("model", "steps", "batch_size", "micro_batch_size", "sequence_length")
    flags = [f"--{name.replace('_', '-')}={getattr(options, name)}" for name in shared]
    flags.append(f"--data={data}")
    if row == "muster":
        return [str(trainer_in(options.build)), *flags, "--validation-split=0", "--warmup-steps=0"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={options.ranks}"]
    flags += ["--compile"] if row == "peft-compiled" else []
    return [*torchrun, str(ROOT / "bench" / "trainer_baseline.py"), *flags]


def trainer_in(build: Path) -> Path:
    return build.resolve() / "bin" / "muster-trainer"


def rank_environments(ranks: int) -> list[dict[str, str]]:
    """What an agent gives the trainer's ranks, which need no launcher."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def timed_events(command: list[str], envs: list[dict[str, str]]) -> list[dict[str, Any]]:
    """Rank 0's events, each with the seconds from the start of the command to its arrival."""
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder, "events"), Path(folder, "log")
        path.touch()
        files = {"MUSTER_EVENTS": str(path), "MUSTER_OUTPUT_DIR": folder}
        events = []
        with path.open() as lines, log.open("w") as output:
            started = time.monotonic()
            processes = [
                subprocess.Popen(command, env={**env, **files}, stdout=output, stderr=output)
                for env in envs
            ]
            try:
                running = True
                while running:
                    time.sleep(0.01)
                    codes = [process.poll() for process in processes]
                    if any(codes):
                        sys.exit(log.read_text())
                    running = None in codes
                    now = time.monotonic() - started
                    events += [{**json.loads(line), "time": now} for line in lines.readlines()]
            finally:
                for process in processes:
                    process.terminate()
                    process.wait()
    return events


def measure(row: str, options: argparse.Namespace, data: Path, env: dict[str, str]) -> Result:
    ranks = rank_environments(options.ranks) if row == "muster" else [{}]
    events = timed_events(command_for(row, options, data), [env | rank for rank in ranks])
    steps = [event for event in events if "step" in event]
    timed = steps[1:]  # Caches fill during the first two.
    return Result(
        tokens_per_second=sum(step["tokens"] for step in timed[1:])
        / (timed[-1]["time"] - timed[0]["time"]),
        peak_bytes=next(e["peak_memory_bytes"] for e in events if "peak_memory_bytes" in e),
        first_step_starts=next(e["time"] for e in events if "precision" in e),
        first_step_ends=steps[0]["time"],
        loss=statistics.mean(step["loss"] for step in steps),
    )


def flops_per_token(model: str) -> float:
    """Frozen matrices are used twice, adapters three times, and attention's products six times."""
    config = transformers.AutoConfig.from_pretrained(model)
    width, mlp = config.hidden_size, config.intermediate_size
    queries = config.num_attention_heads * config.head_dim
    keys = config.num_key_value_heads * config.head_dim
    matrices = [(width, queries), (width, keys), (width, mlp)] * 2 + [(width, mlp)]
    block = sum(2 * a * b + 3 * 16 * (a + b) for a, b in matrices)
    block += 6 * queries * MEAN_EXAMPLE_TOKENS / 2
    return float(2 * (config.num_hidden_layers * block + 2 * width * config.vocab_size))


def probed_gflops(options: argparse.Namespace, env: dict[str, str]) -> dict[str, int]:
    """Of all the ranks' hardware. A CPU's threads are probed at once, as they may share a core."""
    on_cpu = options.device == "cpu"
    command = [str(trainer_in(options.build)), "--probe"]
    probes = [
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        for _ in range(options.ranks * options.threads if on_cpu else 1)
    ]
    reports = [json.loads(probe.communicate()[0])["precisions"] for probe in probes]
    copies = 1 if on_cpu else options.ranks
    return {
        name: round(copies * sum(statistics.median(report[name]["gflops"]) for report in reports))
        for name, figures in reports[0].items()
        if figures["correct"]
    }


def main() -> None:
    options = parse_options()
    if Path(options.model).is_dir():
        options.model = str(Path(options.model).resolve())
    else:
        transformers.AutoModelForCausalLM.from_pretrained(options.model)  # Fills the cache.
        transformers.AutoTokenizer.from_pretrained(options.model)
    env = {**os.environ, "MUSTER_DEVICE": options.device, "OMP_NUM_THREADS": str(options.threads)}
    speeds = probed_gflops(options, env)
    precision = options.precision or max(speeds, key=speeds.__getitem__)
    env |= {"MUSTER_PRECISION": precision, "MUSTER_PRECISION_GRANTED": "1"}
    env |= {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    # The trainer has glibc keep freed memory, which is worth as much to Python.
    env |= {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**30)}

    results: dict[str, list[Result]] = {row: [] for row in options.rows}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "examples.jsonl")
        write_examples(data, options.steps * options.batch_size * options.sequence_length)
        for _ in range(options.repeats):
            for row in results:
                results[row].append(measure(row, options, data, env))
                print(row, results[row][-1], file=sys.stderr)

    peak_tokens = speeds[precision] * 1e9 / flops_per_token(options.model)
    print(f"{precision}; the probe's GFLOP/s: {speeds}; medians of {options.repeats}")
    print("| | tokens/s | of matmul peak | peak MiB | first step starts | ends | loss |")
    for row, runs in results.items():
        middle = Result(*map(statistics.median, zip(*map(astuple, runs), strict=True)))
        print(
            f"| {row} | {middle.tokens_per_second:.0f}"
            f" | {middle.tokens_per_second / peak_tokens:.0%} | {middle.peak_bytes / 2**20:.0f}"
            f" | {middle.first_step_starts:.2f} s | {middle.first_step_ends:.2f} s"
            f" | {middle.loss:.2f} |"
        )


if __name__ == "__main__":
    main()
