"""Holds a large simulated fleet and a long queue on one coordinator, over real gRPC.

Usage: fleet_scale.py BUILD_TREE [NODES[:FINISHED_JOBS]...]
Each node has eight GPUs and ten jobs that wait.
"""

import contextlib
import json
import sqlite3
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from local_cluster import report, resident_mb
from simulated_site import Site, open_site

PROBE_SECONDS = 40
CLIENTS = 64
GANG_NODES = 1024


def field(number: int, value: int | str) -> bytes:
    """In Protocol Buffers' encoding, where the last value of a field wins."""
    if isinstance(value, str):
        return bytes([number << 3 | 2, len(value)]) + value.encode()
    return bytes(
        [number << 3, *(value >> shift & 127 | 128 for shift in (0, 7, 14, 21)), value >> 28]
    )


def add_finished_jobs(site: Site, count: int) -> None:
    """Copies the record of one that has ended, under new ids."""
    site.kill_coordinator()
    with contextlib.closing(sqlite3.connect(site.state / "muster.db")) as store, store:
        query = "SELECT sequence, owner, name, state, record, end_micros FROM jobs ORDER BY 1 DESC"
        last, owner, name, state, record, end = store.execute(query).fetchone()
        ids = ((n, f"j-{n * 2654435761 % 2**32:08x}") for n in range(last + 1, last + 1 + count))
        store.execute("PRAGMA cache_size = -500000")
        store.executemany(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?2, ?4, ?5, ?6, NULL, NULL, ?7, 0)",
            (
                (n, id, owner, name, state, record + field(1, id) + field(2, n), end)
                for n, id in ids
            ),
        )
    site.start_coordinator()


def start_a_gang(site: Site, agents: subprocess.Popen[str], nodes: int) -> bool:
    start = time.time()
    job = site.run("muster", "submit", "--gpus", nodes * 8, "--precision", "fp16", "--", "train")
    told = float(site.await_line(agents, "told").split()[-1])
    site.run("muster", "stop", job.strip())
    return report(f"a gang of {nodes} nodes is told to start", told - start, "s", 1)


def probe(site: Site, agents: subprocess.Popen[str], rate: int) -> bool:
    """Submits about as fast as jobs end, so that the queue keeps its length."""
    processes = [psutil.Process(process.pid) for process in (site.coordinator, agents)]
    for process in processes:
        process.cpu_percent()
    ended = site.count(" succeeded")
    lines = site.run("client_load", "probe", PROBE_SECONDS * rate, rate).splitlines()
    report("the coordinator's use of one core", processes[0].cpu_percent(), "%")
    report("the simulated agents'", processes[1].cpu_percent(), "%")
    report("jobs that end", (site.count(" succeeded") - ended) / PROBE_SECONDS, "/s")
    verdicts = []
    for column, call in enumerate(("submit", "status")):
        times = statistics.quantiles((float(line.split()[column]) for line in lines), n=100)
        report(f"{call}, median", times[49], "ms")
        verdicts.append(report(f"{call}, 99th percentile", times[98], "ms", 50))
    return all(verdicts)


def restart(site: Site, agents: subprocess.Popen[str]) -> bool:
    site.kill_coordinator()
    start = time.time()
    site.start_coordinator()
    site.run("muster", "queues")
    is_quick = report("after a restart, serving", time.time() - start, "s", 5)
    connected = float(site.await_line(agents, "connected").split()[-1])
    return report("and every node reconciled", connected - start, "s", 30) and is_quick


def measure(site: Site, nodes: int, finished: int = 0) -> bool:
    print(f"{nodes} nodes, {nodes * 10} waiting jobs, {finished} finished ones")
    agents = site.start_agents(nodes)
    verdicts = [start_a_gang(site, agents, min(nodes, GANG_NODES))]
    if finished:
        job = site.run("muster", "submit", "--gpus", 1, "--", "train").strip()
        site.run("muster", "stop", job)
        while json.loads(site.run("muster", "status", job, "-o", "json"))["state"] != "stopped":
            time.sleep(0.1)
        add_finished_jobs(site, finished)
        site.await_line(agents, "connected")
    # A job has 6.2 GPUs on average, and the first ones start.
    rate = float(site.run("client_load", "flood", int(nodes * (10 + 8 / 6.2)), CLIENTS))
    verdicts.append(report(f"durable submits by {CLIENTS} clients", rate, "/s", at_least=5000))
    time.sleep(15)  # Until jobs end.
    verdicts.append(probe(site, agents, max(nodes // 150, 10)))
    (queue,) = json.loads(site.run("muster", "queues", "-o", "json"))["queues"]
    report("jobs that wait", float(queue["pending_jobs"]), "")
    peak = resident_mb(site.state, "VmHWM")
    verdicts.append(report("the coordinator's peak, resident", peak, "MB", 1500))
    verdicts.append(restart(site, agents))
    time.sleep(20)  # Longer than the node timeout.
    verdicts.append(report("nodes taken for lost", site.count(" is lost"), "", 1))
    return all(verdicts)


def main() -> int:
    tree = Path(sys.argv[1]).absolute()
    verdicts = []
    for size in sys.argv[2:] or ["1000", "1000:1000000", "10000"]:
        with open_site(tree) as site:
            verdicts.append(measure(site, *map(int, size.split(":"))))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
