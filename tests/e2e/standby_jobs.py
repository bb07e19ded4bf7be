"""Jobs that get a standby interpreter at once, and small packages for them to import."""

import contextlib
import re
from pathlib import Path

import psutil
from harness import wait_until

WARM = "muster: warm start"
# The first attempt waits to be killed.
ENDING = """
import os, signal
print("READY", os.getpid(), flush=True)
if os.environ["MUSTER_ATTEMPT"] == "1":
    signal.pause()
print("imported", "here" if library.PID == os.getpid() else "in advance", library.VALUE)
"""


def install(cluster, name, text):
    path = cluster.folder / "site-packages" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def submit(cluster, command, env=None, **fields):
    variables = {
        "PYTHONPATH": str(cluster.folder / "site-packages"),
        "MUSTER_STANDBY_SECONDS": "0.2",
        "TELL_TO": str(cluster.folder),
    }
    job = {"command": command, "restarts": 1, "env": variables | (env or {}), **fields}
    return cluster.muster("submit", cluster.write("job.yaml", job)).stdout.strip()


def submit_script(cluster, script="import library", library="", command=None, **fields):
    install(cluster, "library.py", f"import os\nPID = os.getpid()\nVALUE = 1\n{library}")
    cluster.write("train.py", script + ENDING)
    return submit(cluster, command or ["python3", "train.py"], **fields)


def standbys(cluster):
    found = []
    for process in cluster.processes():
        with contextlib.suppress(psutil.Error):
            if "MUSTER_IS_STANDBY" in process.environ() and "supervisor" in process.parent().name():
                found.append(process)
    return found


def is_waiting(standby):
    """Only one that is past its start has this score."""
    with contextlib.suppress(OSError, psutil.Error):
        score = Path(f"/proc/{standby.pid}/oom_score_adj").read_text()
        return score == "1000\n" and standby.status() == psutil.STATUS_SLEEPING
    return False


def await_standbys(cluster, count=1):
    return wait_until(
        lambda: len(found := [*filter(is_waiting, standbys(cluster))]) == count and found
    )


def ready_rank(cluster, job, count=1):
    return int(re.findall(r"READY (\d+)", cluster.await_output(job, "READY", count))[-1])
