"""Measures Muster, Slurm, torchrun and Ray in one run, and prints the ratios. run.sh starts it.

Usage: compare.py BUILD_TREE PEERS_FOLDER [muster | slurm | launchers | restart | ray]...
"""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import launcher_figures
import muster_figures
import slurm_figures
from timing import Figures, call

PARTS = ("muster", "slurm", "launchers", "ray")
COLUMNS = ("muster", "slurm", "ray", "torchrun", "hand")
# Muster's figure, whose it is held against, and the target as a test of the two.
ROWS: list[tuple[str, str, str, Callable[[float, float], bool]]] = [
    ("sdk", "submit to start, SDK (ms)", "slurm", lambda own, peer: own <= peer / 4),
    ("cli", "submit to start, command (ms)", "slurm", lambda own, peer: own <= peer),
    ("jobs", "trivial jobs a second", "slurm", lambda own, peer: own >= 5 * peer),
    ("cold", "cold start to the first line (ms)", "torchrun", lambda own, peer: own <= peer / 5),
    (
        "restart",
        "a kill to the next all-reduce (ms)",
        "torchrun",
        lambda own, peer: own <= peer / 5,
    ),
    ("speed", "training steps a second", "hand", lambda own, peer: own >= 0.99 * peer),
    ("head", "idle coordinator (MiB)", "", lambda own, _: own <= 40),
    ("node", "idle agent (MiB)", "", lambda own, _: own <= 25),
    ("supervisor", "a supervisor, private (MiB)", "", lambda own, _: own <= 2),
    ("idle", "idle agent (% of a core)", "", lambda own, _: own < 0.1),
]


def measure(part: str, folder: Path, tree: Path, peers: Path) -> dict[str, Figures]:
    if part == "muster":
        return {part: muster_figures.measure(folder, tree)}
    if part == "slurm":
        figures = slurm_figures.measure(folder)
        return {part: {**figures, "sdk": figures["cli"]}}  # `srun` is its quickest way.
    if part == "launchers":
        return launcher_figures.measure(folder, tree)
    if part == "restart":  # One row of `launchers`.
        return launcher_figures.measure(folder, tree, only=part)
    said = call(peers / "ray/bin/python", Path(__file__).with_name("ray_figures.py"), folder)
    return {part: json.loads(said.splitlines()[-1])}


def main() -> int:
    tree, peers = map(Path, sys.argv[1:3])
    figures: dict[str, Figures] = defaultdict(dict)
    for part in sys.argv[3:] or PARTS:
        with tempfile.TemporaryDirectory(dir=tree) as folder:
            for name, more in measure(part, Path(folder), tree, peers).items():
                figures[name] |= more
    print(" " * 36 + "".join(f"{name:>10}" for name in COLUMNS))
    are_met = []
    for key, title, peer, meets in ROWS:
        cells = (f"{figures[name][key]:.2f}" if key in figures[name] else "" for name in COLUMNS)
        print(f"{title:<36}" + "".join(f"{cell:>10}" for cell in cells), end="")
        own, other = figures["muster"].get(key), figures[peer].get(key) if peer else 1
        if own is not None and other is not None:
            are_met.append(meets(own, other))
            ratio = f"{own / other:.2f} of {peer}'s; " if peer else ""
            print(f"  {ratio}target {'met' if are_met[-1] else 'MISSED'}", end="")
        print()
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
