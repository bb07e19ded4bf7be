"""Times background snapshots, and what they cost the job. Usage: snapshots.py BUILD_TREE"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from local_cluster import local_cluster, report

# It alternates quiet periods with periods in which a new file of 1 GB is being stored.
BUSY_JOB = """
import os, time

def rate():
    end, count = time.monotonic() + 6, 0
    while time.monotonic() < end:
        sum(range(1000))
        count += 1
    return count

for n in range(5):
    quiet = rate()
    with open("model.bin", "wb") as model:
        model.writelines(os.urandom(10**6) for _ in range(1000))
        os.fsync(model.fileno())
    time.sleep(3.5)
    print(100 * (1 - rate() / quiet))
    time.sleep(10)
"""


class Site:
    def __init__(self, tree: Path, cluster: Path) -> None:
        self._program = tree.resolve() / "bin" / "muster"
        self._env = os.environ | {"MUSTER_CONFIG": str(cluster.resolve() / "admin.yaml")}
        self.folder = cluster.resolve().parent
        (self.folder / "empty").mkdir()

    def muster(self, *args: object) -> str:
        command = [str(self._program), *map(str, args)]
        done = subprocess.run(
            command,
            env=self._env,
            cwd=self.folder / "empty",
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout.strip()

    def seconds_to_store(self, name: str, first: str = "true") -> float:
        """From the close of a small file, which is written after `first` has run."""
        line = f"{first}; echo {name} > $MUSTER_OUTPUT_DIR/{name}; date +%s.%N; exec sleep 600"
        job = self.muster("submit", "--set", "outputs=[.musterignore]", "--", "sh", "-c", line)
        target = self.folder / "fetched"
        while not (target / name).exists():
            time.sleep(0.2)
            self.muster("fetch", job, "--to", target)
        seconds = time.time() - float(self.muster("logs", job))
        self.muster("stop", job)
        shutil.rmtree(target)
        return seconds


def main() -> None:
    tree = Path(sys.argv[1])
    with local_cluster(tree) as cluster:
        site = Site(tree, cluster)
        # As the only output, it keeps large files out of the fetches.
        (site.folder / "empty" / ".musterignore").touch()
        alone = max(site.seconds_to_store(f"small-{n}") for n in range(3))
        large = "head -c 2000000000 /dev/urandom > model.bin; sleep 6"
        behind = site.seconds_to_store("behind", large)
        slowdowns = site.muster("run", "--", sys.executable, "-c", BUSY_JOB).split()
    met = [
        report("a small file is stored after", alone, "s", below=10),
        report("the same behind 2 GB", behind, "s", below=10),
        report(
            "storing 1 GB slows a core by", statistics.median(map(float, slowdowns)), "%", below=1
        ),
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
