"""What the coordinator concludes from overflows, bad nodes and silence."""

import signal

from harness import A100, T4, nodes_of, wait_until

OVERFLOWS = (
    "save() { mkdir $MUSTER_CHECKPOINT_DIR/$1; echo $1 > $MUSTER_CHECKPOINT_DIR/$1/state; "
    """echo "{\\"checkpoint\\": \\"$1\\"}" >> $MUSTER_EVENTS; }; """
    "if [ $MUSTER_PRECISION != fp16 ]; then ls $MUSTER_CHECKPOINT_DIR; exit; fi; save good; "
    """%s; echo '{"overflow": true}' >> $MUSTER_EVENTS; save spoilt; exec sleep 1000"""
)


def test_an_overflow_goes_on_in_a_wider_precision_from_the_last_good_checkpoint(fleet):
    for wider in ("bf16", "fp32"):
        gate = fleet.gate(wider)
        job = fleet.submit(OVERFLOWS % gate.wait, "--gpus", 1, "--precision", f"fp16,{wider}")
        wait_until(lambda job=job: fleet.status(job)["checkpoint"])
        gate.open()
        ended = fleet.finish(job)
        assert [attempt["outcome"] for attempt in ended["attempts"]] == ["overflowed", "succeeded"]
        assert ended["precision"] == wider
        assert fleet.logs(job) == "good\n"


def test_an_overflow_with_no_way_out_says_what_to_allow(cluster):
    cluster.start_agent("t4", inventory=T4)
    flags = ("--gpus", 1, "--restarts", 3, "--precision", "bf16,fp16")
    result = cluster.muster("run", *flags, "--", "sh", "-c", OVERFLOWS % ":", code=1)
    assert "fp16 overflowed" in result.stderr
    assert "precision: [bf16, fp32]" in result.stderr


def test_a_node_is_taken_out_for_its_own_errors_but_not_for_a_scripts(cluster):
    cluster.start_agent("a", inventory=A100)
    cluster.start_agent("b", inventory=A100)
    ecc = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    for error in (f"UserWarning: {ecc}\nOSError: 429 Too Many Requests", ecc):
        for number in range(3):
            assert cluster.nodes()["a"]["state"] == "ready"
            line = f"[ $MUSTER_ATTEMPT = 2 ] || {{ echo '{error} {number}'; exit 1; }}"
            ended = cluster.finish(cluster.submit(line, "--gpus", 1, "--restarts", 1))
            assert nodes_of(ended, 0) + nodes_of(ended, 1) == ["a", "b"]
    assert cluster.nodes()["a"]["state"] == "unhealthy"
    shown = cluster.muster("nodes").stdout
    assert "3 jobs in a row failed on it that succeed elsewhere" in shown
    assert "ECC" not in shown
    cluster.muster("undrain", "a")
    assert cluster.nodes()["a"]["state"] == "ready"


def test_when_every_node_falls_silent_their_jobs_are_kept(cluster):
    cluster.restart_coordinator("--node-timeout", "3s")
    agents = [cluster.start_agent(name) for name in "ab"]
    gate = cluster.gate()
    job = cluster.submit(f"echo ready; {gate.wait}", "--nodes", 2)
    cluster.await_output(job, "ready", 2)
    for agent in agents:
        agent.send_signal(signal.SIGSTOP)
    wait_until(lambda: cluster.muster("nodes").stdout.count("so are most nodes") == 2)
    for agent in agents:
        agent.send_signal(signal.SIGCONT)
    gate.open()
    ended = cluster.finish(job)
    assert [event["kind"] for event in ended["timeline"]] == [
        *("submitted", "placed", "started", "ended", "finished")
    ]
    assert 0 < ended["goodput"]["ratio"] <= 1
