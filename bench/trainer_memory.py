"""Compares the trainer's estimate of its memory with the peak that it reaches.

Usage: trainer_memory.py BUILD_TREE
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLE = Path(__file__).resolve().parents[1] / "examples" / "tiny" / "sample.txt"
SMOL = "--model=HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "--model=distilbert/distilgpt2"
RECOMPUTE = "--gradient-checkpointing=true"
COMMON = ["--steps=2", "--checkpoint-every=1", "--validation-split=0", "--sequence-length=256"]
# An empty precision is the device's best.
RUNS = [
    ("", [SMOL, "--batch-size=4"]),
    ("fp32", [SMOL, "--batch-size=1"]),
    ("", [SMOL, "--batch-size=2", "--method=qlora", RECOMPUTE]),
    ("", [SMOL, "--batch-size=2", "--method=full"]),
    ("", [GPT2, "--batch-size=4"]),
    ("fp32", [GPT2, "--batch-size=2", "--method=full", RECOMPUTE]),
    ("", ["--batch-size=64"]),
]


def main() -> None:
    trainer = Path(sys.argv[1], "bin", "muster-trainer")
    for precision, flags in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            events = Path(folder, "events")
            env = {"MUSTER_PRECISION": precision, "MUSTER_EVENTS": str(events)}
            subprocess.run(
                [trainer, f"--data={SAMPLE}", *COMMON, *flags],
                env={**os.environ, **env, "MUSTER_OUTPUT_DIR": folder},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            lines = events.read_text().splitlines()
        said = {key: value for line in lines for key, value in json.loads(line).items()}
        estimate, peak = said["estimated_memory_bytes"], said["peak_memory_bytes"]
        print(f"{estimate / peak - 1:+4.0%} of {peak >> 20:4} MiB", said["precision"], *flags)


if __name__ == "__main__":
    main()
