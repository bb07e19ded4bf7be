"""A node's disk is small: the cache gives way to jobs, and a job that cannot fit fails alone."""

import os
import shutil

import pytest
from harness import BIN, wait_until

MIB = 1 << 20
UNSHARE = shutil.which("unshare")


def start_small_node(cluster, megabytes):
    """Its state is on a tmpfs, in a mount namespace that ends with the agent."""
    if not UNSHARE:
        pytest.skip("needs unshare, of util-linux")
    (state := cluster.folder / "small").mkdir()
    unshare = cluster.folder / "unshare"
    unshare.symlink_to(UNSHARE)
    flags = ["--mount", *(["--map-root-user"] if os.geteuid() else [])]
    mount = f"mount -t tmpfs -o size={megabytes}m,mode=700 tmpfs {state}"
    if cluster.run(unshare, *flags, "sh", "-c", mount, code=None).returncode != 0:
        pytest.skip("cannot mount a tmpfs here")
    agent = [BIN / "muster-agent", *cluster.agent_flags("small")]
    cluster.start_and_await(
        "joined", unshare, *flags, "sh", "-c", f'{mount} && exec "$@"', "sh", *agent
    )


def submit_with_input(cluster, megabytes, line="true"):
    data = cluster.folder / "data"
    data.write_bytes(os.urandom(megabytes * MIB))
    return cluster.submit(line, "--set", f"inputs=[{data}]")


def test_an_input_that_is_too_large_fails_only_its_job(cluster):
    start_small_node(cluster, 32)
    cause = cluster.finish(submit_with_input(cluster, 40), code=1)["attempts"][-1]["root_cause"]
    assert cause["kind"] == "disk_full"
    assert "the job's files need 40" in cause["message"]
    assert cluster.nodes()["small"]["state"] == "ready"
    cluster.finish(submit_with_input(cluster, 20))


def test_idle_inputs_give_way_to_other_inputs_and_to_what_a_job_writes(cluster):
    start_small_node(cluster, 32)
    for _ in range(2):
        cluster.finish(submit_with_input(cluster, 20))
    job = cluster.submit("head -c 20M /dev/zero > $MUSTER_SCRATCH_DIR/big")
    assert len(cluster.finish(job)["attempts"]) == 1


def test_an_input_that_is_in_use_stays(cluster):
    start_small_node(cluster, 32)
    gate = cluster.gate()
    job = submit_with_input(cluster, 20, f"echo started; {gate.wait}; wc -c < data")
    cluster.await_output(job, "started")
    cluster.finish(submit_with_input(cluster, 20), code=1)
    gate.open()
    cluster.finish(job)
    assert cluster.logs(job) == f"started\n{20 * MIB}\n"


def test_idle_inputs_give_way_while_a_job_runs(cluster):
    start_small_node(cluster, 32)
    first, second = cluster.gate("first"), cluster.gate("second")
    reader = submit_with_input(cluster, 20, f"echo started; {first.wait}")
    cluster.await_output(reader, "started")
    write = "head -c 20M /dev/zero > $MUSTER_SCRATCH_DIR/big"
    writer = cluster.submit(f"echo started; {second.wait}; {write}")
    cluster.await_output(writer, "started")
    first.open()
    cluster.finish(reader)
    agent = cluster.started[-1]
    cache = f"/proc/{agent.pid}/root{cluster.folder}/small/files-v1"
    wait_until(lambda: not os.listdir(cache))
    second.open()
    assert len(cluster.finish(writer)["attempts"]) == 1
