"""What the agent makes of `launch`, `checkpoint_dir`, a job's warnings and a flood of output."""

import json
import re
import sys

from harness import ROOT, nodes_of, wait_until

SHOW = "echo ${RANK-none} ${WORLD_SIZE-none} ${PET_NODE_RANK-none}/${PET_NNODES-none}"


def test_a_launcher_is_recognized_wherever_the_line_starts_it(fleet):
    expected = {
        "torchrun train.py": "per-node",
        "cd src && A=1 /opt/bin/accelerate launch train.py": "per-node",
        "python -u -m torch.distributed.run train.py": "per-node",
        "uv run deepspeed train.py": "per-node",
        "accelerate env": "per-gpu",
        "python train.py --launcher torchrun -m torch.distributed.run": "per-gpu",
    }
    fleet.muster("drain", "a100")
    fleet.muster("drain", "t4")
    found = {line: fleet.status(fleet.submit(line))["spec"]["launch"] for line in expected}
    assert found == expected


def test_per_node_and_single_start_one_process_with_all_its_gpus(fleet):
    line = f"{SHOW} $CUDA_VISIBLE_DEVICES"
    job = fleet.submit(line, "--gpus", 4, "--set", "launch=per-node")
    fleet.finish(job)
    assert sorted(fleet.logs(job).splitlines()) == [
        "[0] none none 0/2 0,1",
        "[2] none none 1/2 0,1",
    ]

    job = fleet.submit(line, "--gpus", 2, "--set", "launch=single")
    fleet.finish(job)
    assert fleet.logs(job) == "none none none/none 0,1\n"
    fleet.muster("plan", "--gpus", 4, "--set", "launch=single", "--", "true", code=3)


def test_the_hook_is_on_the_path_only_when_it_has_work(one_node):
    def python_path(*flags):
        return one_node.muster(
            "run", "--env", "PYTHONPATH=src", *flags, "--", "printenv", "PYTHONPATH"
        ).stdout

    assert re.fullmatch(r"/.*/hooks/\w+:src\n", python_path())
    assert python_path("--set", "precision_guard=off") == "src\n"


def event(**fields):
    return f"echo '{json.dumps(fields)}' >> $MUSTER_EVENTS"


def test_warnings_show_while_the_job_runs_and_a_hint_joins_its_failure(two_nodes):
    gate = two_nodes.gate()
    job = two_nodes.submit(
        f"{event(warning='slow')}; {gate.wait}; {event(hint='try bf16')}; exit 3", "--nodes", 2
    )
    wait_until(lambda: two_nodes.status(job)["attempts"][0].get("warnings"))
    gate.open()
    ended = two_nodes.finish(job, code=3)
    assert [warning[6:] for warning in ended["attempts"][0]["warnings"]] == ["slow"]
    assert ended["state_reason"].endswith("exited with code 3: try bf16")


def test_checkpoint_dir_is_restored_in_the_workdir_and_fetched_under_its_name(two_nodes):
    two_nodes.write("runs/out/shipped", "old")
    two_nodes.write("runs/out/kept", "kept")
    script = f"""
        [ $MUSTER_CHECKPOINT_DIR = $PWD/runs/out ] || exit 9
        if [ -n "$MUSTER_RESUME_FROM" ]; then ls runs/out; echo model > runs/out/final; exit; fi
        rm runs/out/shipped; mkdir runs/out/step-1; echo 1 > runs/out/step-1/weights
        {event(checkpoint="step-1")}; exit 1"""
    first = two_nodes.submit(script, "--set", "checkpoint_dir=./runs/out/")
    (node,) = nodes_of(two_nodes.finish(first, code=1))
    two_nodes.muster("drain", node)
    second = two_nodes.muster("resubmit", first, "--resume").stdout.strip()
    assert nodes_of(two_nodes.finish(second)) != [node]
    assert two_nodes.logs(second).split() == ["kept", "step-1"]
    assert sorted(two_nodes.fetch(second)) == [
        "runs/out/final",
        "runs/out/kept",
        "runs/out/step-1/weights",
    ]


def test_checkpoint_dir_may_be_on_a_shared_disk(two_nodes):
    saves = two_nodes.folder / "disk" / "run"
    flags = ("--checkpoint-dir", f"{saves}/", "--restarts", 1)
    refused = two_nodes.muster("submit", *flags, "--", "true", code=3)
    assert f"without {saves.parent}" in refused.stderr
    saves.parent.mkdir()
    wait_until(lambda: two_nodes.muster("plan", *flags, "--", "true", code=None).returncode == 0)
    job = two_nodes.submit(
        "echo saved > $MUSTER_CHECKPOINT_DIR/state; exit 1",
        *flags,
        *("--resume-command", f"cat {saves}/state"),
    )
    two_nodes.finish(job)
    assert two_nodes.logs(job).split() == ["saved"]


def test_a_fresh_workdir_keeps_only_the_checkpoints(one_node):
    script = "echo left: * out/*; touch note out/state; [ $MUSTER_ATTEMPT = 2 ]"
    flags = ("--checkpoint-dir", "out", "--restarts", 1, "--set", "fresh_workdir=true")
    job = one_node.submit(script, *flags)
    one_node.finish(job)
    assert one_node.logs(job).splitlines()[-1] == "left: out out/state"


def test_both_clients_refuse_a_url_as_the_workdir(one_node):
    words = ("run", "--workdir", "s3://bucket/code", "--", "true")
    assert "URL (s3://...)" in one_node.muster(*words, code=2).stderr
    env = {"PYTHONPATH": ROOT / "sdk/python/src"}
    refused = one_node.run(sys.executable, "-m", "muster", *words, code=2, env=env)
    assert "URL (s3://...)" in refused.stderr


def test_a_private_run_leaves_its_checkpoints_where_they_are(machine):
    script = f"""
        [ -n "$MUSTER_RESUME_FROM" ] && exec cat $MUSTER_RESUME_FROM
        echo saved > out/step-1; {event(checkpoint="step-1")}; exit 1"""
    result = machine.muster(
        "run", "--restarts", 1, "--set", "checkpoint_dir=out", "--", "sh", "-c", script
    )
    assert result.stdout == "saved\n"
    assert [path.name for path in machine.work.rglob("*")] == ["out", "step-1"]


def test_a_fresh_shard_beats_the_torn_one_that_every_node_inherited(two_nodes):
    meet = two_nodes.folder / "written"
    script = f"""
        cd $MUSTER_CHECKPOINT_DIR; mkdir -p step; echo $MUSTER_ATTEMPT > step/$RANK
        touch {meet}$MUSTER_ATTEMPT$RANK
        [ $MUSTER_ATTEMPT = 3 ] && exit
        [ $RANK = 0 ] || exit 0
        until [ -e {meet}${{MUSTER_ATTEMPT}}1 ]; do sleep 0.02; done
        [ $MUSTER_ATTEMPT = 1 ] || {event(checkpoint="step")}; exit 1"""
    job = two_nodes.submit(script, "--nodes", 2, "--restarts", 1)
    two_nodes.finish(job, code=1)
    assert two_nodes.fetch(job) == {"checkpoints/step/0": b"2\n", "checkpoints/step/1": b"2\n"}


def test_past_the_log_limit_the_last_words_are_still_kept(cluster):
    cluster.start_agent("a", "--log-limit", "1MiB")
    job = cluster.submit("yes | head -c 50000000; echo the last error")
    cluster.finish(job)
    log = cluster.logs(job)
    assert log.endswith("y\nthe last error\n")
    notes = re.findall(
        r"\nmuster: (\d+) bytes are left out here, past the agent's --log-limit\n", log
    )
    kept = re.sub(r"\nmuster: .*\n", "", log)
    assert len(kept) < 2_000_000
    assert len(kept) + sum(map(int, notes)) == 50_000_000 + len("the last error\n")
