"""Compares Muster's policy with the baselines on every trace in a folder, as Markdown.

Flags that it does not know go to muster-simulate.
"""

import argparse
import json
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

FLEET = Path(__file__).resolve().parents[1] / "examples" / "fleets" / "thirds-192.yaml"
LARGE = 100  # Jobs. A smaller trace is listed, but left out of the summary.


@dataclass
class Hours:
    mean: float
    p95: float


@dataclass
class Result:
    jobs: int
    least_mean: float
    by_policy: dict[str, Hours]

    def changes(self) -> tuple[float, float, float]:
        """Of the mean, the p95 and the least possible mean, each against its better baseline."""
        own, baselines = self.by_policy["muster"], [self.by_policy[p] for p in ("blind", "pinned")]
        mean, p95 = min(other.mean for other in baselines), min(other.p95 for other in baselines)
        return own.mean / mean - 1, own.p95 / p95 - 1, self.least_mean / mean - 1


def measure(command: list[str], seeds: int) -> Result:
    runs: dict[str, list[Hours]] = {}
    for seed in range(1, seeds + 1):
        report = json.loads(subprocess.check_output([*command, f"--seed={seed}"]))
        for run in (report, *report["compared"]):
            mean, p95 = run["mean_completion_seconds"], run["p95_completion_seconds"]
            runs.setdefault(run["policy"], []).append(Hours(mean / 3600, p95 / 3600))
    return Result(
        report["jobs"],
        report["least_mean_completion_seconds"] / 3600,
        {
            policy: Hours(statistics.mean(h.mean for h in of), statistics.mean(h.p95 for h in of))
            for policy, of in runs.items()
        },
    )


def is_trace(path: Path) -> bool:
    with path.open(errors="replace") as file:
        return "arrival_s" in file.readline()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", help="the path of muster-simulate")
    parser.add_argument("traces", type=Path, help="a folder of CSV files")
    parser.add_argument("--cluster", type=Path, default=FLEET)
    parser.add_argument("--loads", type=float, nargs="+", default=[0.5, 0.7, 0.9])
    parser.add_argument("--seeds", type=int, default=3)
    options, passed_on = parser.parse_known_args()
    traces = sorted(filter(is_trace, options.traces.glob("*.csv")))
    if not traces or options.seeds < 1:
        parser.error("it needs a seed, and a folder with a CSV file that has the column arrival_s")
    command = [options.program, f"--cluster={options.cluster}", "--compare", "-o=json", *passed_on]

    print("| load | trace | jobs | muster | blind | pinned | mean | p95 | bound |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|--:|")
    for load in options.loads:
        large = []
        for trace in traces:
            result = measure([*command, f"--trace={trace}", f"--load={load}"], options.seeds)
            hours = " | ".join(f"{h.mean:.1f} / {h.p95:.1f}" for h in result.by_policy.values())
            changes = " | ".join(f"{change:+.0%}" for change in result.changes())
            print(
                f"| {load:.0%} | {trace.stem} | {result.jobs} | {hours} | {changes} |", flush=True
            )
            if result.jobs >= LARGE:
                large.append(result.changes())
        if large:
            means = (statistics.mean(column) for column in zip(*large, strict=True))
            changes = " | ".join(f"**{change:+.1%}**" for change in means)
            print(f"| {load:.0%} | **large traces** | | | | | {changes} |")


if __name__ == "__main__":
    main()
