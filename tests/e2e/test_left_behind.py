"""Files that git tracks are sent, and a crash on one that was not says so."""

import shutil
import subprocess
import sys

import pytest
from harness import TIMEOUT
from sdk_client import connect

client = pytest.fixture(connect)
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

LIST = "find . -type f ! -name '.*' -printf '%P\\n'"


def git(cluster, folder, *words):
    settings = ["user.name=u", "user.email=u@example.invalid", "protocol.file.allow=always"]
    flags = [word for setting in settings for word in ("-c", setting)]
    command = ["git", "-C", cluster.work / folder, *flags, *words]
    subprocess.run(command, env=cluster.env, check=True, capture_output=True, timeout=TIMEOUT)


def commit(cluster, folder, *names):
    for name in names:
        cluster.write(f"{folder}/{name}", "")
    for words in (["init"], ["add", "-f", "."], ["commit", "-m", "files"]):
        git(cluster, folder, *words)


def submit_with_both(cluster, client, workdir, command=LIST):
    cluster.write("job.yaml", {"command": command, "workdir": workdir})
    by_program = client.job(cluster.muster("submit", "job.yaml").stdout.strip())
    job = client.submit("job.yaml")
    assert job.status().spec.workdir == by_program.status().spec.workdir
    return job


@needs_git
def test_tracked_files_are_sent_from_any_kind_of_checkout(one_node, client):
    def sent(workdir):
        return set(submit_with_both(one_node, client, workdir).logs(follow=True))

    commit(one_node, "library", "data/loader.py")
    one_node.write("repo/.gitignore", "log*\ndata/\nvendor/\n*.yaml\n!wanted.txt\n")
    one_node.write("repo/.musterignore", "*.bin\n")
    one_node.write("repo/pkg/.gitignore", "*.bin\n")
    shutil.copy(one_node.state / "admin.yaml", one_node.work / "repo/admin.yaml")
    tracked = {"pkg/logger.py", "pkg/data/deep/é b.py"}
    commit(one_node, "repo", *tracked, "pkg/big.bin", "data/big.bin", "venv/pyvenv.cfg")
    git(one_node, "repo", "worktree", "add", "../tree")
    git(one_node, "repo", "submodule", "add", "-f", one_node.work / "library", "vendor/library")
    commit(one_node, "repo/cloned", "logs.py")
    for name in ("pkg/log.txt", "pkg/data/rows", "pkg/data/wanted.txt", "vendor/library/data/x"):
        one_node.write(f"repo/{name}", "")

    assert sent("repo") == {*tracked, "vendor/library/data/loader.py", "cloned/logs.py"}
    assert sent("repo/pkg") == {"logger.py", "data/deep/é b.py", "big.bin"}
    assert sent("tree") == tracked


@needs_git
def test_both_clients_say_when_git_cannot_be_asked(cluster, client, monkeypatch, caplog):
    cluster.write(".gitignore", "log*\n")
    commit(cluster, ".", "logger.py")
    warning = "tracked files that .gitignore names stay behind, since git is not on the PATH"
    flags = ("--wait-for-hardware", "--", "true")
    assert warning in cluster.muster("submit", *flags, env={"PATH": "/nowhere"}).stderr
    monkeypatch.setenv("PATH", "/nowhere")
    client.submit({"command": "true"}, workdir=".", wait_for_hardware=True)
    assert warning in caplog.text


def test_a_crash_on_what_stayed_behind_says_why(one_node):
    one_node.write(".gitignore", "data/\nwandb/\n")
    one_node.write(".musterignore", "lib/\n")
    for name in ("data/rows.txt", "wandb/debug.log", "lib/models.py", "venv/pyvenv.cfg"):
        one_node.write(name, "")
    (one_node.work / "far").symlink_to(one_node.folder / "home")
    python = (sys.executable, "-S", "-c")
    ignored = "data was not sent with the job, because .gitignore leaves it out; list"
    for command, said in [
        ((*python, "import os; open(os.path.abspath('data/rows.txt'))"), ignored),
        (("cat", "data/rows.txt"), ignored),
        ((*python, "import lib.models"), "lib was not sent with the job, because .musterignore"),
        (("venv/bin/python",), "(a Python environment); build one with `setup:`"),
        (("ls", "far/x"), "far was not sent with the job (a link that leads out"),
    ]:
        assert said in one_node.muster("run", "--", *command, code=None).stderr, command
    assert "not sent" not in one_node.muster("run", "--", *python, "import wandb", code=1).stderr

    first = one_node.submit("cat data/rows.txt")
    again = one_node.muster("resubmit", first).stdout.strip()
    one_node.finish(again, code=1)
    assert ignored in one_node.muster("status", again).stdout
    other = one_node.add_user("other")
    assert "gitignore" not in one_node.muster("status", *other, "-o", "json", again).stdout
    assert one_node.json("jobs")["jobs"][0]["spec"]["workdir"]["left_out"] == {}


def test_very_many_ignored_files_are_summed_up(one_node, client):
    one_node.write("code/.gitignore", "*.tar\n*.log\n")
    for i in range(400):
        one_node.write(f"code/shards/{i}.tar", "")
        one_node.write(f"code/runs/{i}/out.log", "")
    one_node.write("code/line\nend.log", "")
    status = submit_with_both(one_node, client, "code", "cat shards/399.tar").wait()
    assert len(status.spec.workdir.left_out) == 256
    assert status.root_cause.next_step.startswith("shards/*.tar was not sent")
