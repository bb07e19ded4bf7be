"""`setup`, `python_env`, `requires` and `mounts`: what a job finds on its node."""

import subprocess
import sys
import zipfile

import pytest
from harness import BIN, kill, nodes_of, wait_until


def run(cluster, code=0, **fields):
    return cluster.muster("run", cluster.write("job.yaml", fields), code=code)


def submit(cluster, **fields):
    return cluster.muster("submit", cluster.write("job.yaml", fields)).stdout.strip()


def write_wheel(folder, version):
    info = f"greeter-{version}.dist-info"
    path = folder / f"greeter-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("greeter.py", f"VERSION = '{version}'\n")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greeter\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path


def test_setup_installs_over_the_nodes_python_and_is_checked_against_requires(one_node):
    one_node.write("requirements.txt", f"{write_wheel(one_node.folder, '1.0')}\n")
    one_node.write("test_it.py", "import greeter\ndef test(): print('version', greeter.VERSION)\n")
    # pytest is one of the node's own programs, and must see the new package all the same.
    job = {
        "setup": "pip install --no-index -r requirements.txt",
        "command": "pytest -qs test_it.py",
    }
    first = run(one_node, **job, requires={"python": ["greeter==1.0", "pytest"]})
    assert "Successfully installed" in first.stdout
    assert "version 1.0" in first.stdout

    refused = run(one_node, **job, requires={"python": ["greeter>=2"]}, code=1)
    assert (
        "after `setup`, the job's Python has greeter 1.0, and the job needs >=2" in refused.stderr
    )
    assert refused.stdout == ""
    assert subprocess.run([sys.executable, "-c", "import greeter"], capture_output=True).returncode


def test_setup_runs_once_per_node_until_something_that_it_names_changes(two_nodes):
    runs = two_nodes.folder / "runs"
    two_nodes.write(
        "install.sh", f"echo $MUSTER_NODE $FLAVOUR >> {runs}; cp list.txt $MUSTER_SETUP_DIR"
    )
    two_nodes.write("list.txt", "first\n")
    job = {
        "setup": "sh install.sh",
        "command": "cat $MUSTER_SETUP_DIR/list.txt",
        "resources": {"nodes": 2},
    }

    assert run(two_nodes, **job).stdout.count("first") == 2
    two_nodes.write("train.py", "# The code changes far more often.")
    assert run(two_nodes, **job, env={"SEED": 2}).stdout.count("first") == 2
    assert sorted(runs.read_text().split()) == ["a", "b"]

    two_nodes.write("list.txt", "second\n")
    assert run(two_nodes, **job).stdout.count("second") == 2
    run(two_nodes, **job, env={"FLAVOUR": "x"})
    assert sorted(runs.read_text().split()) == ["a", "a", "a", "b", "b", "b", "x", "x"]


def test_what_setup_builds_in_the_workdir_is_there_each_time_and_never_stale(one_node):
    runs = one_node.folder / "runs"
    one_node.write("source.c", "one\n")
    job = {
        "setup": [f"echo >> {runs}", "mkdir bin", "cat *.c > bin/built"],
        "command": "cat bin/built; touch new",
    }
    assert [run(one_node, **job).stdout for _ in range(2)] == ["one\n", "one\n"]
    assert runs.read_text() == "\n"
    assert list(one_node.fetch("cat")) == ["new"]
    one_node.write("source.c", "two\n")
    assert run(one_node, **job).stdout == "two\n"


def test_a_failed_setup_starts_no_rank_and_is_not_cached(two_nodes):
    mended = two_nodes.folder / "mended"
    job = {
        "setup": [f"[ $MUSTER_NODE = a ] || ls {mended}", "echo ready"],
        "command": "echo trained",
        "resources": {"nodes": 2},
    }
    failed = run(two_nodes, **job, code=1)
    assert "on b, the ranks could not start: `setup` exited with code 2" in failed.stderr
    assert "No such file" in failed.stdout
    assert "trained" not in failed.stdout
    mended.touch()
    assert run(two_nodes, **job).stdout.count("trained") == 2


def test_jobs_share_a_setup_that_is_under_way_and_can_be_stopped_in_it(one_node):
    gate = one_node.gate()
    job = {"setup": f"echo installing; {gate.wait}", "command": "echo trained"}
    first = submit(one_node, **job)
    one_node.await_output(first, "installing")
    assert one_node.status(first)["state_reason"] == "a is running its setup"
    second = submit(one_node, **job)
    wait_until(lambda: "the same setup" in one_node.status(second).get("state_reason", ""))

    one_node.muster("stop", first)
    assert one_node.status(first)["state"] == "stopped"
    one_node.await_output(second, "installing")
    gate.open()
    one_node.finish(second)


def test_an_agent_that_restarts_during_setup_begins_it_again(one_node):
    gate = one_node.gate()
    job = submit(one_node, setup=f"echo installing; {gate.wait}", command="echo trained")
    one_node.await_output(job, "installing")
    kill(one_node.agents["a"])
    one_node.start_agent("a")
    one_node.await_output(job, "installing", count=2)
    gate.open()
    assert len(one_node.finish(job)["attempts"]) == 1
    assert one_node.logs(job) == "installing\ninstalling\ntrained\n"


def test_python_env_may_be_the_path_of_the_users_own(one_node):
    own = one_node.work / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", own], check=True)
    command = "python -c 'import sys; print(sys.prefix)'"
    for path in (".venv", "./.venv/", f"{own}/bin/python"):
        assert run(one_node, command=command, python_env=path).stdout == f"{own}\n"

    lacking = run(
        one_node, command=command, python_env=".venv", requires={"python": "pytest"}, code=1
    )
    assert "the job's Python has no pytest" in lacking.stderr
    assert (
        "without /no/such/env"
        in run(one_node, command=command, python_env="/no/such/env", code=3).stderr
    )
    assert (
        "no python in"
        in run(one_node, command=command, python_env=str(one_node.work), code=1).stderr
    )


def test_setup_may_make_the_python_env(one_node):
    job = {"setup": "python -m venv --without-pip env", "python_env": "./env"}
    result = run(one_node, **job, command="python -c 'import sys; print(sys.prefix)'")
    assert result.stdout.endswith("/work/env\n")
    assert "warning" not in result.stderr


def test_a_private_run_keeps_its_setup_unless_that_builds_in_place(machine):
    job = {
        "setup": "echo installing; touch $MUSTER_SETUP_DIR/x",
        "command": "ls $MUSTER_SETUP_DIR/x",
    }
    assert ["installing" in run(machine, **job).stdout for _ in range(2)] == [True, False]
    for version in ("one", "two"):
        machine.write("source.c", version)
        assert run(machine, setup="cat *.c > a.out", command="cat a.out").stdout == version


# Each agent starts in a folder of its own, so this path differs between them as a mount would.
DATA = "/proc/self/cwd/datasets"


@pytest.fixture
def apart(cluster):
    for name in "ab":
        cluster.work = cluster.folder / f"root-{name}"
        cluster.work.mkdir()
        cluster.start_agent(name)
    cluster.work = cluster.folder / "work"
    return cluster


def test_mounts_select_the_nodes_that_have_the_path(apart):
    job = {"command": "true", "mounts": [DATA]}
    assert f"is on a node without {DATA}" in run(apart, **job, code=3).stderr
    (apart.folder / "root-b" / "datasets").mkdir()
    assert nodes_of(apart.finish(submit(apart, **job))) == ["b"]
    run(apart, **job, resources={"nodes": 2}, code=3)


def test_a_job_that_waits_for_a_mount_starts_when_it_appears(apart):
    job = apart.submit("true", "--wait-for-hardware", "--set", f"mounts={DATA}")
    apart.restart_coordinator()
    wait_until(lambda: f"without {DATA}" in apart.status(job)["state_reason"])
    (apart.folder / "root-a" / "datasets").mkdir()
    assert nodes_of(apart.finish(job)) == ["a"]


def test_an_image_needs_a_node_with_a_runtime(cluster):
    cluster.start_agent("a", "--container-runtime", "none")
    assert "no container runtime" in run(cluster, command="true", image="python", code=3).stderr
    flags = [*cluster.agent_flags("b"), "--container-runtime", "lxc"]
    assert "must be podman" in cluster.run("muster-agent", *flags, code=2).stderr


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"mounts": ["datasets"]}, "`mounts` must be absolute"),
        ({"image": "--privileged"}, "`image` must be an image's name"),
        ({"image": "python", "python_env": "torch"}, "must be a path in the `image`"),
        ({"checkpoint_dir": "../out"}, "`checkpoint_dir` must be a folder inside"),
        ({"checkpoint_dir": "."}, "`checkpoint_dir` must be a folder inside"),
        ({"launch": "per-nod"}, "did you mean `per-node`"),
        ({"launch": "single", "resources": {"nodes": 2}}, "one process on one node"),
    ],
)
def test_a_wrong_field_is_named(cluster, fields, problem):
    assert problem in run(cluster, command="true", **fields, code=2).stderr


def test_a_setup_that_fetches_a_branch_runs_for_each_job(one_node):
    runs = one_node.folder / "runs"
    url = "git+https://example.invalid/lib.git"
    # Nothing is fetched: the script only names the list.
    for wanted, expected in [
        (f"{url}@main", 2),
        (f"lib @ git+ssh://git@example.invalid/lib#egg=lib\n{url}@v1.2", 2),
        ("git clone -b v1.0 a; git clone b", 2),
        (f"{url}@0123abcd#egg=lib\n{url}@v1.2.0\n# {url}\ngit clone a; git checkout 0123abcd", 1),
    ]:
        one_node.write("requirements.txt", wanted)
        runs.write_text("")
        for _ in range(2):
            run(one_node, setup=f"echo >> {runs}; test -e requirements.txt", command="true")
        assert runs.read_text() == "\n" * expected, wanted
    runs.write_text("")
    sweep = {"setup": f"echo {url} >> {runs}", "command": "true", "sweep": {"SEED": [1, 2, 3]}}
    run(one_node, **sweep)
    assert runs.read_text() == f"{url}\n"


def test_a_tag_that_moves_is_pulled_again_and_gets_a_new_setup(cluster):
    registry, local, runs = (cluster.folder / name for name in ("registry", "local", "runs"))
    (runtime := cluster.folder / "podman").write_text(f"""#!/bin/sh
        case "$*" in
          pull*) cp {registry} {local} ;;
          *RepoDigests*built) echo '[]' ;;
          *RepoDigests*) test -e {local} && echo '[team/app@sha256:0]' ;;
          image*) cat {local} ;;
          *) exec {BIN}/muster-supervisor --inside ;;
        esac""")
    runtime.chmod(0o755)
    cluster.start_agent("a", "--container-runtime", runtime, "--no-confine")
    job = {"setup": f"cat {local} >> {runs}", "command": f"cat {local}"}
    for version in ("one\n", "one\n", "two\n"):
        registry.write_text(version)
        assert run(cluster, image="team/app:latest", **job).stdout.endswith(version)
    assert runs.read_text() == "one\ntwo\n"
    registry.write_text("three\n")
    for image in ("team/app:1.0", "built"):
        assert run(cluster, image=image, command=job["command"]).stdout == "two\n"
    registry.unlink()
    assert "could not pull team/app" in run(cluster, image="team/app", **job).stderr
