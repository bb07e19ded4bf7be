"""Jobs that follow others: `after` and `resubmit`."""

import pytest
from harness import nodes_of, wait_until

CHECKPOINTER = """
echo "resumes from $(cat "$MUSTER_RESUME_FROM/state" 2>/dev/null)"
mkdir -p $MUSTER_CHECKPOINT_DIR/$STEP && echo $STEP > $MUSTER_CHECKPOINT_DIR/$STEP/state
echo "{\\"checkpoint\\": \\"$STEP\\"}" >> $MUSTER_EVENTS
[ $STEP = two ] || sleep 1000
"""


def test_a_job_starts_after_others_with_their_files(two_nodes):
    gate = two_nodes.gate()
    two_nodes.finish(two_nodes.submit("echo 1 > $MUSTER_OUTPUT_DIR/words", "--name", "prepare"))
    train = two_nodes.submit(f"{gate.wait}; mkdir out; echo 2 > out/model", "--name", "train")
    line = "cd $MUSTER_AFTER_DIR; cat prepare/words train/out/model"
    two_nodes.write("job.yaml", {"name": "export", "command": line, "after": "prepare"})
    flags = ("job.yaml", "--after", train, "--nodes", 2)
    assert f"after job {train}" in two_nodes.muster("plan", *flags).stdout
    assert f"after job {train}" in two_nodes.muster("submit", *flags).stderr
    two_nodes.restart_coordinator()
    assert f"after job {train} (train)\n" in two_nodes.muster("why", "export").stdout
    gate.open()
    two_nodes.finish("export")
    assert [two_nodes.logs("export", "--rank", rank) for rank in (0, 1)] == ["1\n2\n", "1\n2\n"]
    assert train in two_nodes.muster("status", "export").stdout
    assert two_nodes.fetch("export") == {}


@pytest.mark.parametrize("end", ["failed", "stopped"])
def test_an_earlier_job_that_does_not_succeed_fails_the_chain(one_node, end):
    gate = one_node.gate()
    first = one_node.submit(f"{gate.wait}; exit 3")
    second = one_node.submit("true", "--after", first)
    third = one_node.submit("true", "--after", second)
    gate.open() if end == "failed" else one_node.muster("stop", first)
    for job, cause in ((second, first), (third, second)):
        ended = one_node.finish(job, code=1)
        assert (ended["state"], ended["attempts"]) == ("failed", [])
        assert cause in ended["state_reason"]
    assert end in one_node.muster("submit", "--after", first, "--", "true", code=2).stderr


def test_a_job_starts_after_a_whole_sweep(one_node):
    gate = one_node.gate()
    one_node.finish(one_node.submit("echo alone > score", "--name", "grid"))
    one_node.submit(f"{gate.wait}; echo $N > score", "--name", "grid", "--set", "sweep.N=[5, 7]")
    best = one_node.submit("cd $MUSTER_AFTER_DIR; grep . */score", "--after", "grid")
    gate.open()
    one_node.finish(best)
    assert one_node.logs(best) == "grid-1/score:5\ngrid-2/score:7\n"


def test_an_earlier_job_without_files_has_an_empty_folder(one_node):
    one_node.submit("true", "--name", "idle")
    later = one_node.submit("cd $MUSTER_AFTER_DIR; find .; touch idle/new", "--after", "idle")
    one_node.finish(later)
    assert one_node.logs(later).split() == [".", "./idle"]


def test_after_needs_a_job_that_a_cluster_knows(one_node):
    flags = ("--after", "nobody", "--", "true")
    assert "nobody" in one_node.muster("submit", *flags, code=2).stderr
    assert "muster up" in one_node.muster("run", *flags, env={"MUSTER_CONFIG": None}, code=2).stderr


def resubmit(cluster, *args):
    return cluster.muster("resubmit", *args).stdout.strip()


def test_resubmit_repeats_a_job_with_the_files_that_it_had(one_node):
    one_node.write("code", "old")
    one_node.write("data/set", "data")
    flags = ("--name", "job", "--env", "A=1", "--env", "B=1", "--set", "inputs=[data]")
    first = one_node.submit("echo $(cat code) $(cat data/set) $A $B", *flags)
    one_node.finish(first)
    one_node.write("code", "new")
    for changes, output in [
        ((), "old data 1 1\n"),
        (("--env", "B=2"), "old data 1 2\n"),
        (("--", "cat", "code"), "old"),
    ]:
        again = resubmit(one_node, first, *changes)
        assert again != first
        assert one_node.finish(again)["name"] == "job"
        assert one_node.logs(again) == output
    for changes in (("--workdir", "."), ("--set", "workdir=."), ("--set", "inputs=[code]")):
        assert "resume_from" in one_node.muster("resubmit", first, *changes, code=2).stderr
    assert "saved nothing" in one_node.muster("resubmit", first, "--resume", code=2).stderr
    one_node.muster("resubmit", "nobody", code=1)


def test_resubmit_goes_on_from_the_checkpoint_on_another_node(two_nodes):
    first = two_nodes.submit(CHECKPOINTER, "--env", "STEP=one")
    wait_until(lambda: two_nodes.status(first)["checkpoint"] == "one")
    assert "stop it" in two_nodes.muster("resubmit", first, "--resume", code=2).stderr
    two_nodes.muster("stop", first)
    (node,) = nodes_of(two_nodes.status(first))
    two_nodes.muster("drain", node)
    for flags, state in [(["--resume"], "one"), (["--from-checkpoint"], "one"), ([], "")]:
        again = resubmit(two_nodes, first, "--env", "STEP=two", *flags)
        assert nodes_of(two_nodes.finish(again)) != [node]
        assert two_nodes.logs(again) == f"resumes from {state}\n"
