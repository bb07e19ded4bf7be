"""Queues, preemption, moves and pools on a live cluster."""

import pytest
import yaml
from harness import A100, T4, nodes_of, wait_until

BF16 = ("--precision", "bf16")
ASKS_TO_MOVE = ("--set", "repick=when_better")
RESUMES = ("--checkpoint-dir", "out")


@pytest.fixture
def shared(cluster):
    """The `fleet`, with a config file."""
    cluster.rules = cluster.folder / "rules.yaml"
    cluster.rules.write_text("min_run: 1s\n")
    cluster.restart_coordinator("--config", cluster.rules)
    cluster.start_agent("a100", inventory=A100)
    cluster.start_agent("t4", inventory=T4)
    return cluster


def configure(cluster, **rules):
    cluster.rules.write_text(yaml.safe_dump({"min_run": "1s", **rules}))
    cluster.muster("reload")


def saver(gate, before_saving=":"):
    """Says what it resumes from, and saves on SIGTERM."""
    return (
        'state=$MUSTER_CHECKPOINT_DIR/state; echo "ready $(cat $state 2>/dev/null)"; '
        f"trap '{before_saving}; echo $MUSTER_PRECISION x$WORLD_SIZE > $state; exit' TERM; "
        f"echo armed; {gate.wait}"
    )


def start_saver(cluster, line, *flags):
    job = cluster.submit(line, *flags)
    cluster.await_output(
        job, "armed", cluster.status(job)["attempts"][0]["placement"]["world_size"]
    )
    return job


def outcomes(job):
    return [attempt["outcome"] for attempt in job["attempts"]]


def why(cluster, job):
    return cluster.json("why", job)["explanation"]


def test_a_victim_saves_and_resumes_and_its_cards_are_kept_meanwhile(shared):
    work, saving, urgent_work = (shared.gate(name) for name in ("rest", "saving", "urgent"))
    victim = start_saver(shared, saver(work, saving.wait), "--gpus", 2, *BF16)
    flags = ("--gpus", 2, "--priority", 5, *BF16)
    plan = shared.json("plan", *flags, "--", "true")["explanation"]
    assert (plan["wait"], plan["preempted_job_ids"]) == ("evicting", [victim])
    assert shared.status(victim)["attempts"][0]["phase"] == "running"

    urgent = shared.submit(urgent_work.wait, *flags)
    assert why(shared, urgent)["preempted_job_ids"] == [victim]
    later = shared.submit("true", "--gpus", 1, "--priority", 1, *BF16)
    saving.open()
    wait_until(lambda: shared.status(victim)["state"] == "pending")
    assert [shared.status(job)["state"] for job in (urgent, later)] == ["running", "pending"]

    urgent_work.open()
    shared.finish(later)
    work.open()
    ended = shared.finish(victim)
    assert outcomes(ended) == ["preempted", "succeeded"]
    assert f"for job {urgent}, which has a higher priority" in ended["attempts"][0]["reason"]
    assert "ready bf16 x2" in shared.logs(victim)


def test_nobody_is_evicted_in_vain_and_a_blocked_job_blocks_no_other(shared):
    gate, last_gate = shared.gate(), shared.gate("last")
    fixed = shared.submit(last_gate.wait, "--gpus", 1, "--set", "preemptible=false", *BF16)
    loose = shared.submit(gate.wait, "--gpus", 1, *BF16)
    on_t4 = shared.submit(gate.wait, "--gpus", 1)
    wide = shared.submit("true", "--gpus", 2, "--priority", 5, *BF16)
    waiting = why(shared, wide)
    assert (waiting["wait"], waiting["place"]) == ("busy", 1)
    assert waiting["hint"] == "`--gpus 1` with `precision: [bf16, fp16]` would start it now on t4"
    assert nodes_of(shared.finish(shared.submit("true", "--gpus", 1))) == ["t4"]
    gate.open()
    shared.finish(loose)  # Were `fixed` to end first, an eviction would no longer be in vain.
    last_gate.open()
    for job in (fixed, loose, on_t4, wide):
        assert outcomes(shared.finish(job)) == ["succeeded"]


def test_a_job_that_comes_to_resume_is_preempted_before_one_that_does_not(shared):
    gate = shared.gate()
    line = f"""echo 1 > $MUSTER_CHECKPOINT_DIR/one; echo '{{"checkpoint": "one"}}' >> $MUSTER_EVENTS
        {gate.wait}"""
    resuming = shared.submit(line, "--gpus", 1, *BF16)
    wait_until(lambda: shared.status(resuming).get("checkpoint"))
    fragile = shared.submit(gate.wait, "--gpus", 1, *BF16)  # The younger, so it has less to lose.
    shared.finish(shared.submit("true", "--gpus", 1, "--priority", 1, *BF16))
    gate.open()
    assert outcomes(shared.finish(resuming)) == ["preempted", "succeeded"]
    assert outcomes(shared.finish(fragile)) == ["succeeded"]


def test_only_a_job_that_resumes_is_lent_reserved_cards(shared):
    shared.submit(shared.gate().wait, "--gpus", 1, *BF16)
    shared.submit("true", "--gpus", 2, *BF16)
    waiting = why(shared, shared.submit("true", "--gpus", 1, "--set", "preemptible=true", *BF16))
    assert waiting["wait"] == "held"
    assert "`resume_command`" in waiting["hint"]
    shared.finish(shared.submit("true", "--gpus", 1, "--resume-command", "true", *BF16))


def test_plan_and_submit_say_whether_the_job_resumes(shared):
    for flags, note in [
        ([], "only if it uses Trainer or Lightning, or loads what it saved; `--checkpoint-dir`"),
        (["--set", "precision_guard=off"], "only if it loads what it saved"),
        (["--checkpoint-dir", "out"], "will resume from its `checkpoint_dir`"),
        (["--resume-command", "true"], "will resume with its `resume_command`"),
    ]:
        for command in ("plan", "submit"):
            result = shared.muster(command, *flags, "--", "true")
            assert note in result.stderr
        assert result.stdout.split() == [shared.status(result.stdout.strip())["id"]]


def test_idle_quota_is_lent_and_reclaimed_across_a_restart(shared):
    ours = {"guaranteed": 2, "models": {"A100": {"guaranteed": 2}}}
    configure(shared, queues={"ours": ours, "default": {}})
    gate = shared.gate()
    borrower = start_saver(shared, saver(gate), "--gpus", 2, "--priority", 9, *BF16)
    shared.restart_coordinator("--config", shared.rules)
    shared.finish(shared.submit("true", "--gpus", 2, "--queue", "ours", *BF16))
    gate.open()
    assert "took back its guarantee" in shared.finish(borrower)["attempts"][0]["reason"]


def test_rules_refuse_what_they_would_never_start(shared):
    configure(shared, queues={"ours": {"guaranteed": 1, "max": 2, "time_limit": "1h"}})
    for flags, complaint in [
        (["--queue", "our"], "the nearest is `ours`"),
        (["--gpus", 4], "may never hold 4 GPUs"),
        (["--gpus", 2, "--set", "preemptible=false"], "only within a guarantee"),
        (["--set", "time_limit=2h"], "over the 1h"),
    ]:
        for command in ("plan", "submit"):
            refused = shared.muster(command, "--queue", "ours", *flags, "--", "true", code=2)
            assert complaint in refused.stderr


def test_a_changed_file_applies_by_itself_and_a_bad_one_not_at_all(shared):
    configure(shared, queues={"ours": {"max": 1}})
    shared.submit(shared.gate().wait, "--gpus", 1, "--queue", "ours")
    job = shared.submit("true", "--gpus", 1, "--queue", "ours")
    shared.rules.write_text("queues: {ours: {max: 2}}\nturn: soon\n")
    assert "line 2" in wait_until(lambda: shared.json("queues")["config_error"])
    assert why(shared, job)["wait"] == "quota"
    shared.rules.write_text("queues: {ours: {max: 2}}\n")
    shared.finish(job)


def test_fallback_after_is_waited_out(shared):
    shared.submit(shared.gate().wait, "--gpus", 2, *BF16)
    patient = shared.submit("true", "--gpus", 1, "--set", "fallback_after=1h")
    brief = shared.submit("true", "--gpus", 1, "--set", "fallback_after=1s")
    assert shared.finish(brief)["precision"] == "fp16"
    waiting = why(shared, patient)
    assert waiting["wait"] == "first_choice"
    assert "fallback_after" in waiting["hint"]


@pytest.mark.parametrize("half", [ASKS_TO_MOVE, RESUMES])
def test_a_job_moves_to_its_first_choice_only_if_it_asked_to_and_resumes(shared, half):
    first, work = shared.gate("first"), shared.gate("rest")
    shared.submit(first.wait, "--gpus", 2, *BF16)
    stayer = start_saver(shared, saver(work), "--gpus", 1, *half)
    mover = start_saver(shared, saver(work), "--gpus", 1, *ASKS_TO_MOVE, *RESUMES)
    first.open()
    shared.await_output(mover, "ready fp16 x1")
    work.open()
    moved = shared.finish(mover)
    assert (outcomes(moved), moved["precision"]) == (["moved", "succeeded"], "bf16")
    assert outcomes(shared.finish(stayer)) == ["succeeded"]


def test_a_time_limit_lets_the_job_save_and_gives_others_an_estimate(shared):
    gate = shared.gate()
    shared.submit(gate.wait, "--gpus", 2, "--set", "time_limit=1h", *BF16)
    assert "estimated_start" in why(shared, shared.submit("true", "--gpus", 1, *BF16))
    job = shared.submit(saver(gate), "--time-limit", "3s", "--restarts", 3)
    ended = shared.finish(job, code=124)
    assert (outcomes(ended), ended["root_cause"]["kind"]) == (["failed"], "time_limit")
    assert "checkpoints/state" in shared.fetch(job)


def test_a_pool_makes_a_job_wait_and_tells_how_far_to_grow(shared):
    card = {"vendor": "nvidia", "model": "H100", "arch": "9.0", "memory": "80GiB", "count": 4}
    flags = ("--gpus", 8, *BF16)
    shared.muster("submit", *flags, "--", "true", code=3)
    configure(shared, pools={"burst": {"max_nodes": 3, "devices": [card]}})
    job = shared.submit("true", *flags)
    assert why(shared, job)["wait"] == "pool"
    shared.muster("submit", "--gpus", 16, "--", "true", code=3)
    (pool,) = shared.json("queues")["pools"]
    assert (pool["nodes"], pool["pending_jobs"], pool["wanted_nodes"]) == (0, 1, 2)

    inventory = shared.write("h100.yaml", {"devices": [card]})
    for name in ("new-1", "new-2"):
        shared.start_agent(name, "--label", "pool=burst", inventory=inventory)
    assert nodes_of(shared.finish(job)) == ["new-1", "new-2"]
    (pool,) = shared.json("queues")["pools"]
    assert (pool["nodes"], pool["wanted_nodes"]) == (2, 0)


def test_an_elastic_job_grows_at_a_checkpoint_and_shrinks_after_a_loss(shared):
    configure(shared, node_timeout="3s")
    save, work = shared.gate("save"), shared.gate("rest")
    line = (
        'echo "size $WORLD_SIZE from ${MUSTER_RESUME_FROM##*/}"; '
        f'if [ "$RANK$MUSTER_ATTEMPT" = 01 ]; then {save.wait}; cd $MUSTER_CHECKPOINT_DIR; '
        """mkdir one; echo 1 > one/state; echo '{"checkpoint": "one"}' >> $MUSTER_EVENTS; fi; """
        f"{work.wait}"
    )
    job = shared.submit(line, "--gpus", "1-8", *BF16)
    shared.await_output(job, "size 2", 2)
    added = shared.start_agent("more", inventory=A100)
    assert len(shared.status(job)["attempts"]) == 1
    save.open()
    shared.await_output(job, "size 4 from one", 4)
    added.kill()
    shared.await_output(job, "size 2 from one", 2)
    work.open()
    assert outcomes(shared.finish(job)) == ["moved", "interrupted", "succeeded"]


def test_a_cpu_job_is_named_and_preempted_for_its_cores(shared):
    shared.muster("drain", "t4")
    cores = shared.nodes()["a100"]["cpus"]
    hog = shared.submit(shared.gate().wait, "--set", f"resources.cpus={cores}")
    flags = ("--gpus", 2, "--set", "resources.cpus=1", *BF16)
    equal = shared.submit("true", *flags)
    words = f"job {hog} holds the cores that it needs on node a100"
    assert why(shared, equal)["blocking_job_ids"] == [hog]
    assert f"is waiting: {words}" in shared.muster("why", equal).stdout
    assert shared.status(equal)["state_reason"] == words
    shared.finish(shared.submit("true", "--priority", 1, *flags))
    assert outcomes(shared.status(hog))[0] == "preempted"


def test_a_guarantee_does_not_shield_a_whole_nodes_cores_held_for_one_gpu(shared):
    configure(shared, queues={"small": {"guaranteed": 1}, "ours": {"guaranteed": 1}})
    shared.muster("drain", "t4")
    cores = shared.nodes()["a100"]["cpus"]
    gate = shared.gate()
    flags = ("--gpus", 1, *BF16, "--set")
    hog = start_saver(shared, saver(gate), "--queue", "small", *flags, f"resources.cpus={cores}")
    shared.finish(shared.submit("true", "--queue", "ours", *flags, "resources.cpus=1"))
    gate.open()
    assert "took back its guarantee" in shared.finish(hog)["attempts"][0]["reason"]
