"""Scripts that take no step in torch do not run as copies. The libraries here are stand-ins."""

import sys

import pytest
from framework_jobs import finish, outcomes
from harness import A100

WRITES = "open('results.json', 'a').write('row\\n')"


@pytest.fixture
def run(cluster):
    cluster.start_agent("a", inventory=A100)

    def run(library, source, line="{python} main.py", code=0):
        cluster.write(f"{library}.py", "")
        cluster.write("main.py", f"import os, {library}\n{source}\n")
        job = cluster.submit(line.format(python=sys.executable), "--gpus", 2)
        return finish(cluster, job, code)

    return run


@pytest.mark.parametrize("library", ["jax", "tensorflow"])
def test_a_library_that_takes_all_cards_runs_once(cluster, run, library):
    ended = run(library, f"print('trained'); {WRITES}")
    assert (outcomes(ended), ended["spec"]["launch"]) == (["requeued", "succeeded"], "single")
    assert cluster.fetch(ended["id"])["results.json"] == b"row\n"


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (f"os.environ['RANK']; {WRITES}", "{python} main.py"),
        (WRITES, "{python} main.py --shard $RANK"),
        (WRITES, "SHARD=$RANK {python} main.py"),
    ],
)
def test_ranks_that_divide_the_work_are_left_alone(run, source, line):
    assert outcomes(run("jax", source, line)) == ["succeeded"]


def test_copies_that_wrote_one_file_do_not_succeed(run):
    cause = run("xgboost", WRITES, code=1)["root_cause"]
    assert "wrote results.json" in cause["message"]
    assert "`--gpus 1`" in cause["next_step"]


@pytest.mark.slow
def test_nor_do_those_of_inference_in_torch(run):
    source = f"import torch; torch.nn.ReLU()(torch.ones(1)); {WRITES}"
    assert run("helpers", source, code=1)["root_cause"]["kind"] == "launch"


def test_a_step_before_one_that_uses_its_rank_may_be_a_copy(run):
    line = "{python} main.py && {python} -c \"import os, xgboost; os.environ['RANK']\""
    assert outcomes(run("xgboost", WRITES, line)) == ["succeeded"]


def test_so_may_a_script_that_writes_nothing(run):
    assert outcomes(run("xgboost", "print(1)")) == ["succeeded"]
