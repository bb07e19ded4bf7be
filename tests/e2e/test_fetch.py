"""`fetch` keeps the user's files, brings all that it can, and says what it could not."""

import hashlib
import os
import subprocess
import sys

import muster
import pytest
from harness import TIMEOUT, kill, wait_until


def fetch_with(client, cluster, *words, code=0):
    """Returns what the command said."""
    if client == "program":
        return cluster.muster("fetch", *words, code=code).stderr
    result = subprocess.run(
        [sys.executable, "-m", "muster", "fetch", *words],
        env=cluster.environment({"PYTHONPATH": os.path.dirname(muster.__path__[0])}),
        cwd=cluster.work,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert result.returncode == code, result.stderr
    return result.stderr


@pytest.fixture(params=["program", "python"])
def fetch(request, one_node):
    return lambda *words, code=0: fetch_with(request.param, one_node, *words, code=code)


def run(cluster, line, *flags):
    job = cluster.submit(line, "--workdir", cluster.folder / "tmp", *flags)
    cluster.finish(job)
    return job


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text().strip() for path in files}


def test_the_users_files_stay_until_forced(one_node, fetch):
    job = run(one_node, "mkdir d; echo job | tee model log same d/a; ln -s log link")
    mine = {"model": "mine", "d": "mine", "link": "mine", "same": "job"}
    for name, text in mine.items():
        one_node.write(f"to/{name}", text + "\n")
    said = fetch(job, "--to", "to", code=1)
    assert said.endswith("--force:\n  d\n  link\n  model\n")
    assert texts(one_node.work / "to") == {**mine, "log": "job"}
    fetch(job, "--to", "to", "--force")
    assert texts(one_node.work / "to") == dict.fromkeys(
        ["model", "log", "same", "d/a", "link"], "job"
    )


def test_a_folder_or_a_link_to_one_stays_even_when_forced(one_node, fetch):
    job = run(one_node, "mkdir d; echo job | tee model log d/a")
    one_node.write("to/model/weights", "mine")
    one_node.write("elsewhere/a", "mine")
    (one_node.work / "to/d").symlink_to("../elsewhere")
    said = fetch(job, "--to", "to", "--force", code=1)
    assert "d (a link" in said
    assert "model (a folder" in said
    assert texts(one_node.work) == {
        "to/model/weights": "mine",
        "elsewhere/a": "mine",
        "to/log": "job",
    }


@pytest.mark.parametrize(("first", "second"), [("program", "python"), ("python", "program")])
def test_fetching_again_updates_what_the_user_has_not_touched(one_node, first, second):
    gate, to = one_node.gate(), one_node.work / "to"
    save = "echo $n | tee kept edited $n; ln -sf $n last"
    job = one_node.submit(f"n=1; {save}; {gate.wait}; n=2; {save}")
    wait_until(lambda: fetch_with(first, one_node, job, "--to", "to") and len(texts(to)) == 4)
    (to / "edited").write_text("3\n")
    gate.open()
    one_node.finish(job)
    assert fetch_with(second, one_node, job, "--to", "to", code=1).endswith(":\n  edited\n")
    assert texts(to) == {"kept": "2", "edited": "3", "1": "1", "2": "2", "last": "2"}


def test_all_brings_what_outputs_leave_out_and_times_are_kept(one_node, fetch):
    line = "echo 1 | tee a b; touch -d @1000 a; touch -d @2000 b"
    job, to = run(one_node, line, "--set", "outputs=[a]"), one_node.work / "to"
    fetch(job, "--to", "to")
    assert os.listdir(to) == ["a"]
    for _ in range(2):
        fetch(job, "--to", "to", "--all")
        assert {path.name: path.stat().st_mtime for path in to.iterdir()} == {"a": 1000, "b": 2000}
        (to / "a").unlink()
        (to / "b").unlink()


@pytest.mark.blob_folder
def test_damaged_and_missing_files_are_named_and_the_rest_comes(one_node, fetch):
    job = run(one_node, "for n in $(seq 20); do echo $n > f$n; done; cp f3 twin")

    def blob(number):
        digest = hashlib.sha256(b"%d\n" % number).hexdigest()
        return one_node.state / "blobs" / digest[:2] / digest

    for number in (3, 7, 11):
        blob(number).unlink()
    blob(3).write_text("x\n")
    blob(7).write_text("")
    said = fetch(job, "--to", "to", code=1)
    assert 'copies of "f11", "f3", "f7", "twin" are damaged or missing' in said
    intact = set(range(1, 21)) - {3, 7, 11}
    assert texts(one_node.work / "to") == {f"f{number}": str(number) for number in intact}


def test_a_conflict_in_one_job_of_a_sweep_does_not_stop_the_others(one_node, fetch):
    one_node.write("job.yaml", {"name": "grid", "command": "echo $N > n", "sweep": {"N": [7, 8]}})
    one_node.muster("submit", "job.yaml")
    one_node.muster("wait", "grid")
    one_node.write("to/grid-1/n", "mine")
    assert "grid-1" in fetch("grid", "--to", "to", code=1)
    assert texts(one_node.work / "to") == {"grid-1/n": "mine", "grid-2/n": "8"}


def test_files_that_are_still_on_a_lost_node_are_reported(one_node, fetch):
    one_node.restart_coordinator("--node-timeout", "3s")
    gate, to = one_node.gate(), one_node.work / "to"
    job = one_node.submit(f"echo 1 > early; {gate.wait}; echo 2 > late", "--restarts", 0)
    wait_until(lambda: one_node.fetch(job))
    kill(one_node.agents["a"])
    gate.open()
    wait_until(lambda: one_node.status(job)["attempts"][0]["nodes_with_unstored_files"])
    assert "still only on node a" in fetch(job, "--to", "to", "--attempt", "1", code=1)
    assert texts(to) == {"early": "1"}
    one_node.start_agent("a")
    wait_until(lambda: not one_node.status(job)["attempts"][0]["nodes_with_unstored_files"])
    fetch(job, "--to", "to", "--attempt", "1")
    assert texts(to) == {"early": "1", "late": "2"}


def test_a_private_runs_files_do_not_replace_the_users_either(machine):
    machine.muster("run", "--", "sh", "-c", "cd $MUSTER_OUTPUT_DIR; echo job | tee a b")
    machine.write("to/a", "mine")
    assert machine.muster("fetch", "sh", "--to", "to", code=1).stderr.endswith(":\n  a\n")
    assert texts(machine.work / "to") == {"a": "mine", "b": "job"}
    machine.muster("fetch", "sh", "--to", "to", "--force")
    assert texts(machine.work / "to") == {"a": "job", "b": "job"}
