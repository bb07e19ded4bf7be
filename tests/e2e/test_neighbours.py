"""Jobs that share a node: its memory, processes, disk, temporary folder and shared inputs."""

import contextlib
import os
import sys
from pathlib import Path

import psutil
import pytest
from harness import kill, wait_until
from test_limits import own_group
from test_node_disk import start_small_node

MIB = 1 << 20
# Takes some megabytes, and then more once the gate is open.
HOLD = """
import os, sys, time
held = [b"x" * (int(sys.argv[1]) << 20)]
print(os.getpid(), flush=True)
while not os.path.exists(sys.argv[2]):
    time.sleep(0.02)
for _ in range(int(sys.argv[3])):
    held.append(b"x" * (1 << 20))
"""


def start_node(cluster):
    """Each of its cores comes with 100 MiB."""
    node = cluster.write("node.yaml", {"cpus": 4, "memory": "400MiB"})
    return cluster.start_agent("a", inventory=node)


def hold(cluster, megabytes, gate, more=0, cpus=1):
    """Returns the job and its process."""
    line = (
        f"exec {sys.executable} -S {cluster.write('hold.py', HOLD)} {megabytes} {gate.path} {more}"
    )
    job = cluster.submit(line, "--set", f"resources.cpus={cpus}")
    return job, psutil.Process(int(cluster.await_output(job, "\n")))


def oom_score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


@pytest.fixture
def small_group():
    """Memory runs out only in this cgroup. It is set up before the cluster, to go after it."""
    if not os.access(own_group("memory"), os.W_OK):
        pytest.skip("needs version 1 cgroups that it may write to")
    (group := own_group("memory") / f"test-{os.getpid()}").mkdir()

    def confine(megabytes, pid):
        (group / "memory.swappiness").write_text("0")
        (group / "memory.limit_in_bytes").write_text(str(megabytes * MIB))
        (group / "cgroup.procs").write_text(str(pid))

    def remove():
        with contextlib.suppress(OSError):
            group.rmdir()
        return not group.exists()

    yield confine
    wait_until(remove)


def test_the_job_that_is_furthest_above_its_share_is_the_kernels_first_choice(cluster):
    agent = start_node(cluster)
    if oom_score(agent.pid) >= 900:
        pytest.skip("the tests themselves are the kernel's first choice")
    first, last = cluster.gate("first"), cluster.gate("last")
    _, within = hold(cluster, 1, last)
    _, above = hold(cluster, 100, last)
    wait_until(lambda: oom_score(above.pid) == 1000)
    _, further = hold(cluster, 120, first)
    wait_until(lambda: oom_score(further.pid) == 1000 > oom_score(above.pid))
    assert oom_score(agent.pid) == oom_score(further.ppid()) < oom_score(within.pid) < 1000
    first.open()
    wait_until(lambda: oom_score(above.pid) == 1000)


@pytest.mark.slow
def test_a_leak_is_killed_and_not_its_larger_neighbour(small_group, cluster):
    small_group(440, start_node(cluster).pid)
    end, leak = cluster.gate("end"), cluster.gate("leak")
    large, _ = hold(cluster, 250, end, cpus=3)
    leaking, process = hold(cluster, 110, leak, more=200)
    wait_until(lambda: oom_score(process.pid) == 1000)
    leak.open()
    failed = cluster.finish(leaking, code=137)
    assert (failed["root_cause"]["kind"], len(failed["attempts"])) == ("host_memory", 1)
    end.open()
    assert len(cluster.finish(large)["attempts"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("neighbours_megabytes", [1, 120])
def test_a_kill_is_no_failure_if_another_job_is_above_its_share(
    small_group, cluster, neighbours_megabytes
):
    start_node(cluster)
    hold(cluster, neighbours_megabytes, cluster.gate("never"))
    job, process = hold(cluster, 1, gate := cluster.gate(), more=40)
    small_group(10, process.pid)
    gate.open()
    is_crowded = neighbours_megabytes > 100
    attempts = cluster.finish(job, code=0 if is_crowded else 137)["attempts"]
    assert len(attempts) == 1 + is_crowded
    assert ("another job took more" in attempts[0]["root_cause"]["message"]) == is_crowded


def test_a_job_gets_half_of_the_machines_processes(one_node):
    if not os.access(own_group("pids"), os.W_OK):
        pytest.skip("needs version 1 cgroups that it may write to")
    line = "cd /sys/fs/cgroup/pids/$(grep :pids: /proc/self/cgroup | cut -d: -f3)"
    line += "; pwd -P; cat pids.max"
    group, limit = one_node.muster("run", "--", "sh", "-c", line).stdout.split()
    assert 0 < int(limit) <= int(Path("/proc/sys/kernel/pid_max").read_text()) // 2
    assert not os.path.exists(group)


def fill(megabytes):
    return f"head -c {megabytes}M /dev/zero > $MUSTER_SCRATCH_DIR/big; echo full"


def test_the_job_that_fills_the_disk_is_ended_before_its_neighbour_fails(cluster):
    node = cluster.write("node.yaml", {"cpus": 4, "disk": "1GiB"})
    cluster.env["MUSTER_AGENT_INVENTORY"] = str(node)
    start_small_node(cluster, 100)
    gate = cluster.gate()
    line = f"{fill(60)}; {gate.wait}; head -c 10M /dev/zero > model"
    neighbour = cluster.submit(line, "--set", "resources.disk=70MiB")
    cluster.await_output(neighbour, "full")
    hog = cluster.submit(f"{fill(36)}; {cluster.gate('never').wait}")
    cause = cluster.finish(hog, code=1)["root_cause"]
    assert (cause["kind"], "resources.disk" in cause["next_step"]) == ("disk_full", True)
    state = Path(f"/proc/{cluster.started[-1].pid}/root{cluster.folder}/small")
    wait_until(lambda: os.listdir(state / "attempts") == [neighbour])
    gate.open()
    assert len(cluster.finish(neighbour)["attempts"]) == 1


def test_unused_setups_give_way_and_a_job_that_is_alone_goes_on(cluster):
    start_small_node(cluster, 100)
    cluster.env["PATH"] = "/usr/bin:/bin"
    setup = "setup=head -c 30M /dev/zero > $MUSTER_SETUP_DIR/big"
    cluster.finish(cluster.submit("true", "--set", setup))
    gate = cluster.gate()
    job = cluster.submit(f"{fill(67)}; {gate.wait}")
    state = Path(f"/proc/{cluster.started[-1].pid}/root{cluster.folder}/small")
    wait_until(lambda: not os.listdir(state / "cache/setups"))
    gate.open()
    assert len(cluster.finish(job)["attempts"]) == 1


def start_confined(cluster, way="confined by"):
    if way not in cluster.start_agent("a").output():
        pytest.skip("this machine cannot confine jobs so")


@pytest.mark.parametrize("base", ["d" * 120, None])
def test_a_job_has_a_short_private_tmpdir_that_goes_with_it(cluster, base):
    cluster.env["TMPDIR"] = base and str(cluster.folder / base)
    (cluster.folder / (base or "unused")).mkdir()
    start_confined(cluster)
    bind = "import os, socket; socket.socket(1).bind(os.environ['TMPDIR'] + '/' + 's' * 64)"
    gate = cluster.gate()
    job = cluster.submit(
        f'{sys.executable} -c "{bind}" && echo x > $TMPDIR/data && echo $TMPDIR; {gate.wait}'
    )
    name = Path(cluster.await_output(job, "\n").strip())
    folder = name.resolve()
    base_folder = Path(cluster.env["TMPDIR"] or "/tmp").resolve()
    is_on_one_disk = base_folder.stat().st_dev == cluster.folder.stat().st_dev
    is_with_job = is_on_one_disk and " namespace" in cluster.agents["a"].output()
    assert folder.is_relative_to(cluster.folder.resolve() / "a" if is_with_job else base_folder)
    assert (folder.stat().st_mode & 0o777, (folder / "data").exists()) == (0o700, True)
    if " namespace" in cluster.agents["a"].output():
        cluster.muster("run", "--", "test", "-e", folder / "data", code=1)
        cluster.muster("run", "--", "test", "-e", name / "data", code=1)
    kill(cluster.agents["a"])
    cluster.start_agent("a")
    gate.open()
    cluster.finish(job)
    assert (os.path.lexists(name), folder.exists()) == (False, False)
    if base:
        name.symlink_to(folder)
        cluster.finish(cluster.submit("true"))
        assert not os.path.lexists(name)


def test_an_input_on_shared_storage_is_read_only_unless_it_is_a_mount(cluster):
    (data := cluster.folder / "shared/data").mkdir(parents=True)
    (data / "rows").write_text("rows\n")
    (labels := data.with_name("labels")).write_text("labels\n")
    cluster.restart_coordinator("--shared-dir", data.parent)
    start_confined(cluster, " namespace")
    inputs = ("--set", f"inputs=[{data}, {labels}]")
    for line in ("echo x >> data/rows", f"touch {data}/new", "echo x >> labels"):
        failed = cluster.muster("run", *inputs, "--", "sh", "-c", f"{line} || exit 1", code=1)
        assert "Read-only file system" in failed.stdout
        assert "`mounts`" in failed.stderr
    cluster.finish(cluster.submit("cat labels >> data/rows", *inputs, "--set", f"mounts=[{data}]"))
    assert (data / "rows").read_text() == "rows\nlabels\n"
