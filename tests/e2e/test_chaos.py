"""A training ends with the same weights, however its processes are killed and its nodes cut off.

MUSTER_TEST_SEED picks another order of faults, and other victims.
"""

import contextlib
import os
import random
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from harness import ROOT, SAMPLE_TEXT, Cluster, kill, nodes_of, wait_until
from namespaces import Host, shell

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

SEED = int(os.environ.get("MUSTER_TEST_SEED", "1"))
NFT = shutil.which("nft") or shutil.which(ROOT / ".deps" / "nftables" / "nft")
HEAD = "10.78.0.1"
NODES = {"a": "10.78.0.2", "b": "10.78.0.3", "c": "10.78.0.4"}
COORDINATOR_FLAGS = ("--advertise", HEAD, "--node-timeout", "4s")
JOB = {
    "trainer": {
        "data": "notes.txt",
        "layers": 1,
        "width": 16,
        "heads": 2,
        "sequence_length": 16,
        "batch_size": 6,
        "steps": 20_000,
        "checkpoint_every": 100,
    },
    "precision": "fp32",
    "resources": {"nodes": 2},
    "restarts": 50,
    "env": {"OMP_NUM_THREADS": "1"},
}
# It knows nothing of Muster, and resumes from its own files.
PLAIN_JOB = JOB | {"command": "python self_resuming.py"}
del PLAIN_JOB["trainer"]


class Site:
    """Three nodes on the head's bridge. Its methods run on the head, as the commands do."""

    rank_program = "muster-trainer"

    def __init__(self, folder, stack):
        self.random = random.Random(SEED)
        self.hosts = {name: stack.enter_context(closing(Host())) for name in ("head", *NODES)}
        for name, host in self.hosts.items():
            host.boot(folder, name, "")
        self.head = self.hosts["head"]
        self.head.do(shell, f"ip link add lan up type bridge; ip address add {HEAD}/24 dev lan")
        for name, address in NODES.items():
            thread = self.hosts[name].do(threading.get_native_id)
            cable = f"ip link add to-{name} up master lan type veth peer name eth0 netns {thread}"
            self.head.do(shell, cable)
            self.hosts[name].do(shell, f"ip address add {address}/24 dev eth0; ip link set eth0 up")
        self.cluster = stack.enter_context(closing(Cluster(folder)))
        self.cluster.address = f"{HEAD}:7420"
        self.head.do(self.cluster.start_coordinator, *COORDINATOR_FLAGS)
        for name in NODES:
            self.hosts[name].do(self.cluster.start_agent, name)
        shutil.copy(SAMPLE_TEXT, self.cluster.work / "notes.txt")
        self.job = None

    def submit(self):
        file = self.cluster.write("job.yaml", JOB)
        self.job = self.cluster.muster("submit", file).stdout.strip()

    def model(self):
        while self.status()["state"] in ("pending", "running"):
            self.cluster.muster("wait", self.job, "--timeout", "30s", code=None)
        assert self.status()["state"] == "succeeded", self.status()["state_reason"]
        return self.cluster.fetch(self.job)["model.safetensors"]

    def status(self):
        return self.cluster.status(self.job)

    def await_checkpoint(self):
        """One that is new, from an attempt that goes on."""
        before = self.status()["checkpoint"]

        def has_saved():
            job = self.status()
            assert job["state"] in ("pending", "running"), "the job ended before the faults did"
            last = job["timeline"][-1]
            return job["checkpoint"] != before and last["kind"] == "checkpoint"

        wait_until(has_saved)

    def busy_node(self):
        return self.random.choice(nodes_of(self.status()))

    def kill_all(self, node, *programs):
        network = self.hosts[node].do(os.readlink, "/proc/thread-self/ns/net")
        found = 0
        for process in self.cluster.processes():
            with contextlib.suppress(psutil.Error, OSError):
                is_there = os.readlink(f"/proc/{process.pid}/ns/net") == network
                if is_there and os.path.basename(process.exe()) in programs:
                    process.kill()
                    found += 1
        assert found, f"{node} ran none of {programs}"

    @contextlib.contextmanager
    def cut(self, node, peers):
        rules = f"""table ip cut {{
            chain in {{ type filter hook input priority 0; ip saddr {{ {peers} }} drop; }}
            chain out {{ type filter hook output priority 0; ip daddr {{ {peers} }} drop; }}
        }}"""
        nft = [NFT, "-f", "-"]
        self.hosts[node].do(subprocess.run, nft, input=rules, text=True, check=True)
        yield
        self.hosts[node].do(subprocess.run, nft, input="flush ruleset", text=True, check=True)

    def await_state(self, node, state):
        wait_until(lambda: self.cluster.nodes()[node]["state"] == state)

    def kill_a_rank(self):
        self.kill_all(self.busy_node(), self.rank_program)

    def kill_a_supervisor(self):
        self.kill_all(self.busy_node(), "muster-supervisor")

    def kill_an_agent(self):
        node = self.busy_node()
        kill(self.cluster.agents[node])
        self.hosts[node].do(self.cluster.start_agent, node)

    def kill_the_coordinator(self):
        kill(self.cluster.coordinator)
        self.cluster.start_coordinator(*COORDINATOR_FLAGS)

    def kill_a_rank_and_the_coordinator(self):
        node = self.busy_node()
        kill(self.cluster.coordinator)
        self.kill_all(node, self.rank_program)
        self.cluster.start_coordinator(*COORDINATOR_FLAGS)

    def kill_a_node(self):
        node = self.busy_node()
        kill(self.cluster.agents[node])
        self.kill_all(node, "muster-supervisor", self.rank_program)
        self.await_state(node, "lost")
        self.hosts[node].do(self.cluster.start_agent, node)

    def cut_a_node_off(self, peers="10.78.0.0/24"):
        node = self.busy_node()
        with self.cut(node, peers):
            self.await_state(node, "lost")
            self.await_checkpoint()
        self.await_state(node, "ready")

    def cut_a_node_from_the_coordinator(self):
        self.cut_a_node_off(HEAD)


class PlainSite(Site):
    rank_program = Path(sys.executable).resolve().name

    def submit(self):
        """Until `model` is called, the script takes its time."""
        shutil.copy(Path(__file__).with_name("frameworks") / "self_resuming.py", self.cluster.work)
        self.hurry = self.cluster.gate(f"hurry-after-{self.job}")
        file = self.cluster.write("job.yaml", PLAIN_JOB | {"env": {"HURRY": str(self.hurry.path)}})
        self.job = self.cluster.muster("submit", file).stdout.strip()

    def model(self):
        self.hurry.open()
        model = super().model()
        starts = re.findall(r"starts at (\d+)", self.cluster.logs(self.job))
        assert "0" not in starts[1:], "it started over"
        return model

    def stored(self):
        """The steps of the checkpoints that the running attempt has stored."""
        job = self.status()
        assert job["state"] in ("pending", "running"), "the job ended before the faults did"
        if not job["attempts"] or job["attempts"][-1]["phase"] != "running" or job["state_reason"]:
            return set()
        target = self.cluster.folder / "stored"
        shutil.rmtree(target, ignore_errors=True)
        flags = ("--attempt", len(job["attempts"]), "--to", target)
        self.cluster.muster("fetch", self.job, *flags, code=None)
        return {path.name for path in target.glob("saves/step-*")}

    def await_checkpoint(self):
        before = wait_until(self.stored)
        wait_until(lambda: self.stored() - before)


@pytest.mark.parametrize("kind", [Site, PlainSite])
def test_the_final_weights_are_those_of_an_undisturbed_run(tmp_path, kind):
    if not NFT:
        pytest.skip("needs nftables")
    faults = [name for name in vars(Site) if name.startswith(("kill_a_", "kill_an", "kill_the"))]
    faults += ["cut_a_node_off", "cut_a_node_from_the_coordinator"]

    def run(site):
        site.submit()
        undisturbed = site.model()
        site.submit()
        for fault in site.random.sample(faults * 2, 2 * len(faults)):
            site.await_checkpoint()
            print(f"seed {SEED}: {fault} after {site.status()['checkpoint']}")
            getattr(site, fault)()
        assert site.model() == undisturbed
        outcomes = [attempt["outcome"] for attempt in site.status()["attempts"]]
        assert (outcomes.count("failed"), outcomes.count("interrupted")) == (6, 6), outcomes
        daemons = {site.cluster.coordinator.pid, *(a.pid for a in site.cluster.agents.values())}
        wait_until(lambda: {process.pid for process in site.cluster.processes()} == daemons)

    with ExitStack() as stack:
        site = kind(tmp_path, stack)
        site.head.do(run, site)
