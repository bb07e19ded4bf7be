"""Which files a job takes along: ignore files, limits and inputs."""

import os
import shutil

import pytest
from sdk_client import connect, send_with_both

client = pytest.fixture(connect)
send = pytest.fixture(send_with_both)


def test_musterignore_has_the_last_word_and_the_repository_counts(one_node, send):
    one_node.write(".git/HEAD", "")
    one_node.write("../.gitignore", "*\n")
    one_node.write(".gitignore", "project/\n*.log\n/project/sub/*.tmp\n")
    one_node.write(".musterignore", "*.py\n")
    one_node.write("project/.gitignore", "*.env\n")
    one_node.write("project/.musterignore", "!local.env\n!keep.log\nnotes/\n!__pycache__\n")
    kept = {"a.py", "local.env", "keep.log", "a.tmp"}
    for name in [*kept, "other.env", "a.log", "sub/a.tmp", "notes/a", "__pycache__/a"]:
        one_node.write(f"project/{name}", "")
    kept |= {".gitignore", ".musterignore"}
    assert send("project")[0] == kept | {"sub"}
    shutil.rmtree(one_node.work / ".git")
    assert send("project")[0] == kept | {"a.log", "sub/a.tmp"}


def test_submit_names_what_is_large_or_needed_and_stays_behind(one_node):
    one_node.write(".gitignore", "data/\nruns/*\nsmall/\n*.yaml\n")
    sizes = {"data/a": 3 << 30, "venv/lib/a": 40 << 20, "runs/1": 9 << 20, "runs/2": 9 << 20}
    for name, size in {**sizes, "venv/pyvenv.cfg": 0, "small/a": 1, "conf.yaml": 1}.items():
        os.truncate(one_node.write(name, ""), size)
    for command in ("submit", "plan"):
        said = one_node.muster(command, "--", "echo", "--config=./conf.yaml").stderr
        assert "skipped data/ (3 GiB), venv/ (40 MiB), files in runs/ (18 MiB); data that" in said
        assert "the command names conf.yaml, which .gitignore leaves out" in said
    said = one_node.muster("plan", "--set", "inputs=[data, conf.yaml]", "--", "cat", "conf.yaml")
    assert "data/" not in said.stderr
    assert "conf.yaml" not in said.stderr


def test_a_workdir_past_the_limit_is_refused_by_name(cluster):
    os.truncate(cluster.write("data/huge.bin", ""), 3 << 30)
    refused = cluster.muster("submit", "--wait-for-hardware", "--", "true", code=2).stderr
    assert "the limit is 2 GiB; list data under `inputs:`" in refused
    assert (
        "the largest files:\n  3 GiB  data/huge.bin\nthe largest folders:\n  3 GiB  data/"
        in refused
    )


def test_inputs_appear_in_the_workdir_and_do_not_come_back(one_node):
    one_node.write("jobs/.gitignore", "sets/\n*.bin\n")
    one_node.write("jobs/sets/train/a.bin", "a")
    one_node.write("jobs/sets/train/.gitignore", "*")
    one_node.write("jobs/sets/test/b.bin", "b")
    one_node.write("far/tool", "#!/bin/sh\nprintf t").chmod(0o755)
    (one_node.work / "far/link").symlink_to("tool")
    (one_node.work / "far/out").symlink_to("/etc/passwd")
    (one_node.work / "jobs/linked").symlink_to("../far")
    (one_node.folder / "home/vocab.txt").write_text("v")
    (one_node.work / "nothing").mkdir()
    command = "cat sets/train/a.bin vocab.txt; linked/link; ls -m sets linked nothing; touch new"
    inputs = ["./sets/train/", "linked", "~/vocab.txt", "../nothing"]
    one_node.write("jobs/job.yaml", {"command": command, "workdir": ".", "inputs": inputs})
    result = one_node.muster("run", "jobs/job.yaml")
    assert result.stdout == "avtlinked:\nlink, tool\n\nnothing:\n\nsets:\ntrain\n"
    assert "the input linked is sent without out (a link that leads out" in result.stderr
    assert "the workdir is sent without" not in result.stderr
    assert one_node.fetch(one_node.json("jobs")["jobs"][0]["id"]) == {"new": b""}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("[typo]", "typo cannot be read: No such file or directory; a path that only the nodes"),
        ("[.]", "is the whole workdir"),
        ("[data, data/a]", 'would appear as "data/a" in the workdir, and collide with the input'),
        ("[../home/data]", 'would appear as "data" in the workdir, and collide with its own'),
    ],
)
def test_wrong_inputs_are_named(one_node, inputs, message):
    one_node.write("data/a", "")
    one_node.write("../home/data", "")
    for env in (None, {"MUSTER_CONFIG": None}):
        refused = one_node.muster("run", "--set", f"inputs={inputs}", "--", "true", code=2, env=env)
        assert message in refused.stderr


def test_a_private_run_uses_inputs_where_they_are(machine):
    machine.write("near/a", "a")
    machine.write("../home/far/b", "b")
    for _ in range(2):
        line = "cat near/a far/b; realpath far"
        result = machine.muster("run", "--set", "inputs=[near, ~/far]", "--", "sh", "-c", line)
        assert result.stdout == f"ab{machine.folder}/home/far\n"


def test_the_trainers_data_is_found_in_an_input(cluster):
    cluster.write("../home/corpus/text.txt", "text " * 100)
    cluster.write("job.yaml", {"trainer": {"data": "corpus/text.txt"}, "inputs": ["~/corpus"]})
    job = cluster.muster("submit", "--wait-for-hardware", "job.yaml").stdout.strip()
    spec = cluster.status(job)["spec"]
    assert (spec["trainer"]["data"], spec["inputs"][0]["path"]) == ("corpus/text.txt", "corpus")
    assert "workdir" not in spec
