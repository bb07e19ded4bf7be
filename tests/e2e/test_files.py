"""Work folders go out, and outputs and checkpoints come back, with no shared disk."""

import random
import shutil
import subprocess

import pytest
from harness import BIN, wait_until


def test_every_node_gets_its_own_copy_of_the_workdir(two_nodes):
    two_nodes.write("bin/run.sh", "#!/bin/sh\ncat link\npwd\nfind . | sort | tr '\\n' ' '").chmod(
        0o755
    )
    two_nodes.write("data/ünï code.txt", "content\n")
    (two_nodes.work / "link").symlink_to("data/ünï code.txt")
    (two_nodes.work / "outside").symlink_to("/etc/passwd")
    (two_nodes.work / "empty").mkdir()
    for skipped in (".git/HEAD", "venv/pyvenv.cfg", "bin/__pycache__/a.pyc", "muster-output/a"):
        two_nodes.write(skipped, "")
    submitted = two_nodes.muster("submit", "--nodes", 2, "--", "bin/run.sh")
    assert "outside (a link that leads out of the folder)" in submitted.stderr
    job = submitted.stdout.strip()
    two_nodes.finish(job)
    views = [two_nodes.logs(job, "--rank", rank).splitlines() for rank in range(2)]
    for content, _, listing in views:
        assert content == "content"
        assert listing == ". ./bin ./bin/run.sh ./data ./data/ünï code.txt ./empty ./link "
    assert len({views[0][1], views[1][1], str(two_nodes.work)}) == 3


@pytest.mark.both_places
def test_fetch_brings_what_the_job_made_or_changed(one_node):
    big = random.Random(1).randbytes(3_000_000)
    (one_node.work / "big").write_bytes(big)
    one_node.write("same", "a")
    one_node.write("edited", "a")
    job = one_node.submit(
        "printf b > edited; mkdir d; cp big d/copy; printf c > $MUSTER_OUTPUT_DIR/edited"
    )
    one_node.finish(job)
    assert one_node.fetch(job) == {"d/copy": big, "edited": b"c", "workdir/edited": b"b"}
    assert (one_node.work / "edited").read_text() == "a"
    one_node.muster("fetch", "sh")
    assert (one_node.work / "muster-output" / f"sh-{job}" / "d" / "copy").read_bytes() == big


def test_outputs_narrow_what_comes_back_even_from_a_failure(one_node):
    job = one_node.submit("mkdir out; echo 1 > out/a; echo 2 > b; exit 1", "--set", "outputs=[out]")
    one_node.finish(job, code=1)
    assert one_node.fetch(job) == {"out/a": b"1\n"}
    assert one_node.fetch(job, "--all") == {"out/a": b"1\n", "b": b"2\n"}


def test_what_outputs_miss_comes_back_too(one_node):
    line = "mkdir out ../runs; echo 1 > out/a; echo 2 > ../runs/b"
    job = one_node.submit(line, "--set", "outputs=[typo]")
    (warning,) = one_node.finish(job)["attempts"][0]["warnings"]
    assert '"typo" is missing' in warning
    assert one_node.fetch(job) == {"out/a": b"1\n", "parent/runs/b": b"2\n"}


def test_nodes_that_disagree_about_a_file_both_keep_it(two_nodes):
    job = two_nodes.submit("echo $RANK > mine; echo same > ours", "--nodes", 2)
    second = two_nodes.finish(job)["attempts"][0]["placement"]["nodes"][1]["node"]
    assert two_nodes.fetch(job) == {
        "mine": b"0\n",
        f"nodes/{second}/mine": b"1\n",
        "ours": b"same\n",
    }


@pytest.mark.both_places
def test_a_checkpoint_is_the_union_of_all_nodes_and_outlives_its_deletion(two_nodes):
    written, committed = two_nodes.gate("written"), two_nodes.gate("committed")
    script = f"""
        cd $MUSTER_CHECKPOINT_DIR
        if [ $MUSTER_ATTEMPT = 2 ]; then
          echo resumed $(basename $MUSTER_RESUME_FROM) $(cat $MUSTER_RESUME_FROM/* unannounced-*)
          exit
        fi
        mkdir step-1; echo shard-$RANK > step-1/$RANK; echo written
        {written.wait}
        [ $RANK = 0 ] || echo '{{"checkpoint": "step-1"}}' >> $MUSTER_EVENTS
        {committed.wait}
        rm -r step-1; echo extra-$RANK > unannounced-$RANK
        cd {two_nodes.folder}; touch done-$RANK
        until [ -e done-$((1 - RANK)) ]; do sleep 0.02; done
        exit 1
    """
    job = two_nodes.submit(script, "--nodes", 2, "--restarts", 1)
    two_nodes.await_output(job, "written", 2)
    written.open()
    wait_until(lambda: two_nodes.status(job)["checkpoint"] == "step-1")
    assert set(two_nodes.fetch(job)) == {"checkpoints/step-1/0", "checkpoints/step-1/1"}
    committed.open()
    two_nodes.finish(job)
    assert two_nodes.logs(job).count("resumed step-1 shard-0 shard-1 extra-0 extra-1\n") == 2


def test_the_newest_of_many_quick_checkpoints_is_committed(two_nodes):
    announce = """echo "{\\"checkpoint\\": \\"$i\\"}" >> $MUSTER_EVENTS"""
    save = f"for i in $(seq 200); do echo $i > $MUSTER_CHECKPOINT_DIR/$i; {announce}; done"
    job = two_nodes.submit(f"[ $RANK = 1 ] || {save}", "--nodes", 2)
    ended = two_nodes.finish(job)
    assert (ended["checkpoint"], ended["attempts"][0]["warnings"]) == ("200", [])
    assert len(two_nodes.fetch(job)) == 200


def test_every_attempts_outputs_come_back(one_node):
    line = "cd $MUSTER_OUTPUT_DIR; echo $MUSTER_ATTEMPT | tee both > $MUSTER_ATTEMPT; test -e 2"
    job = one_node.submit(line, "--restarts", 1)
    one_node.finish(job)
    assert one_node.fetch(job) == {"1": b"1\n", "2": b"2\n", "both": b"2\n"}
    assert one_node.fetch(job, "--attempt", 1) == {"1": b"1\n", "both": b"1\n"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [(0, {"model": b"final\n"}), (1, {"model": b"announced\n", "uncommitted/model": b"final\n"})],
)
def test_what_is_written_over_a_checkpoint_is_not_lost(one_node, code, expected):
    gate = one_node.gate()
    one_node.write("events", '{"checkpoint": "model"}\n')
    model = "$MUSTER_CHECKPOINT_DIR/model"
    first = f"echo announced > {model}; cat events >> $MUSTER_EVENTS"
    job = one_node.submit(f"{first}; {gate.wait}; echo final > {model}; exit {code}")
    wait_until(lambda: one_node.status(job)["checkpoint"] == "model")
    gate.open()
    one_node.finish(job, code)
    assert one_node.fetch(job) == {f"checkpoints/{path}": data for path, data in expected.items()}


def test_tokens_stay_out_of_the_workdir(one_node):
    one_node.write("cluster.yaml", (one_node.state / "admin.yaml").read_text())
    one_node.write("job.yaml", "command: ls")
    shutil.copytree(one_node.folder / "a", one_node.work / "agent")
    result = one_node.muster("run", "job.yaml")
    assert result.stdout == "job.yaml\n"
    assert "cluster.yaml (it holds a cluster's token)" in result.stderr


def test_a_private_run_keeps_output_that_it_could_not_write(machine):
    line = "echo result; ln -s muster.log $MUSTER_OUTPUT_DIR/link"
    with open("/dev/full", "w") as full:
        command = [BIN / "muster", "run", "--", "sh", "-c", line]
        run = subprocess.run(
            command, env=machine.environment(), cwd=machine.work, stdout=full, check=False
        )
    assert run.returncode == 1
    for _ in range(2):
        machine.muster("fetch", "sh", "--to", "copy")
        assert (machine.work / "copy" / "link").read_text().startswith("result\n")


def test_each_job_of_a_sweep_is_fetched_into_its_own_folder(one_node):
    one_node.write("job.yaml", {"name": "grid", "command": "echo $N > n", "sweep": {"N": [7, 8]}})
    one_node.muster("submit", "job.yaml")
    jobs = [one_node.finish(f"grid-{i}")["id"] for i in (1, 2)]
    assert one_node.fetch("grid") == {"grid-1/n": b"7\n", "grid-2/n": b"8\n"}
    assert one_node.fetch("grid-2") == {"n": b"8\n"}
    one_node.muster("fetch", "grid")
    assert (one_node.work / f"muster-output/grid-1-{jobs[0]}/n").read_text() == "7\n"
