"""`image:` under real runtimes. The image is made here, from this machine's shell."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import ROOT, kill, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a container store of its own"),
]

PROGRAMS = ["sh", "cat", "env", "id", "ls", "sleep", "touch"]


def make_root(folder):
    for name in PROGRAMS:
        program = shutil.which(name, path="/usr/bin:/bin")
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        for source, target in [(program, f"/bin/{name}"), *zip(libraries, libraries, strict=True)]:
            (folder / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / target[1:])
    for name in ("tmp", "etc", "proc", "sys", "dev"):
        (folder / name).mkdir()
    (folder / "etc/flavour").write_text("from the image\n")
    return folder


def use_podman(cluster, program, root, short_folder):
    store = cluster.folder / "store"
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{store}"\nrunroot = "{short_folder}"\n'
    (cluster.folder / "storage.conf").write_text(storage)
    cluster.env["CONTAINERS_STORAGE_CONF"] = str(cluster.folder / "storage.conf")
    if shutil.which("runc"):  # crun refuses a machine that mixes both kinds of cgroup.
        (cluster.folder / "containers.conf").write_text('[engine]\nruntime = "runc"\n')
        cluster.env["CONTAINERS_CONF"] = str(cluster.folder / "containers.conf")
    with tarfile.open(cluster.folder / "image.tar", "w") as archive:
        archive.add(root, ".")
    change = ["--change", "ENV PATH=/bin", "--change", "ENV FROM_IMAGE=yes"]
    command = [program, "import", *change, cluster.folder / "image.tar", "localhost/tiny"]
    subprocess.run(command, env=cluster.environment(), check=True, capture_output=True)
    return "localhost/tiny"


def use_apptainer(_cluster, _program, root, _short_folder):
    (root / ".singularity.d/env").mkdir(parents=True)
    (root / ".singularity.d/env/90-environment.sh").write_text("export FROM_IMAGE=yes\n")
    return str(root)


@pytest.fixture
def short_folder():
    """Podman cannot clean up after a container whose run root has over 50 characters."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield folder


@pytest.fixture(params=["podman", "apptainer"])
def boxed(request, short_folder, cluster):
    """Two nodes with the runtime. `job(...)` writes a job file with the image."""
    program = shutil.which(request.param)
    if program is None:
        pytest.skip(f"{request.param} is not installed")
    cluster.env["PATH"] += f":{os.path.dirname(program)}:/usr/sbin"
    use = use_podman if request.param == "podman" else use_apptainer
    image = use(cluster, program, make_root(cluster.folder / "image"), short_folder)
    cluster.start_node = lambda name: cluster.start_agent(name, "--container-runtime", program)
    cluster.job = lambda **fields: cluster.write("job.yaml", {"image": image, **fields})
    for name in "ab":
        cluster.start_node(name)
    return cluster


def test_ranks_see_the_image_and_only_their_own_files(boxed):
    boxed.write("code.txt", "from the workdir\n")
    boxed.muster("secret", "set", "TOKEN", input="hf_verysecret", stdin=None)
    data = boxed.folder / "data, sets"
    data.mkdir()
    (data / "rows").write_text("from the mount\n")
    command = f"""
        cat /etc/flavour code.txt '{data}/rows' $MUSTER_SETUP_DIR/made
        echo $RANK $FROM_IMAGE $TOKEN
        [ -e {boxed.state} ] || [ -e {ROOT}/README.md ] || echo hidden; echo result > out"""
    setup = "cat /etc/flavour > $MUSTER_SETUP_DIR/made"
    job = boxed.job(name="x", command=command, setup=setup, mounts=[str(data)], secrets=["TOKEN"])
    assert boxed.muster("run", job).stdout.splitlines() == [
        *("from the image", "from the workdir", "from the mount", "from the image"),
        *("0 yes ***", "hidden"),
    ]
    assert boxed.fetch("x") == {"out": b"result\n"}
    assert (
        "rank 0 exited with code 7"
        in boxed.muster("run", boxed.job(command="exit 7"), code=7).stderr
    )


def test_a_shared_checkpoint_dir_is_made_and_mounted(boxed):
    saves = boxed.folder / "saves"
    boxed.muster("run", boxed.job(command=f"echo 1 > {saves}/state", checkpoint_dir=str(saves)))
    assert (saves / "state").read_text() == "1\n"


def test_a_container_outlives_its_agent_takes_exec_and_saves_when_stopped(boxed):
    boxed.muster("secret", "set", "TOKEN", input="hf_verysecret", stdin=None)
    command = "trap 'echo saved > state; exit' TERM; echo up; while :; do sleep 0.1; done"
    job = boxed.muster("submit", boxed.job(command=command, secrets=["TOKEN"])).stdout.strip()
    boxed.await_output(job, "up")
    assert not any("hf_verysecret" in " ".join(p.cmdline()) for p in boxed.processes())
    for name in "ab":
        kill(boxed.agents[name])
        boxed.start_node(name)
    assert boxed.muster("exec", job, "--", "cat", "/etc/flavour").stdout == "from the image\n"
    boxed.muster("stop", job)
    assert boxed.fetch(job) == {"state": b"saved\n"}


def ranks_of(job):
    return [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("MUSTER_JOB_ID") == job
    ]


@pytest.mark.parametrize("ending", ["no save", "supervisor killed"])
def test_no_process_outlives_the_attempt(boxed, ending):
    command = "trap '' TERM; (sleep 1000 &); echo up; sleep 1000"
    job = boxed.muster("submit", boxed.job(command=command)).stdout.strip()
    boxed.await_output(job, "up")
    assert ranks_of(job)
    if ending == "no save":
        boxed.muster("stop", job, "--no-save")
    else:
        (supervisor,) = (
            p for p in boxed.processes() if p.cmdline()[0].endswith("/bin/muster-supervisor")
        )
        supervisor.kill()
    assert boxed.finish(job, code=None)["state"] == ("stopped" if ending == "no save" else "failed")
    wait_until(lambda: not ranks_of(job))


def test_ddp_trains_across_containers_on_two_nodes(boxed):
    shutil.copy(ROOT / "examples/ddp/ddp.py", boxed.work)
    job = boxed.job(
        command="python ddp.py",
        python_env=sys.prefix,
        mounts=[sys.prefix, "/usr/lib", "/lib"],
        requires={"python": "torch>=2"},
        resources={"nodes": 2},
    )
    assert boxed.muster("run", job).stdout.count("learnt [1.0, 2.0, 3.0, 4.0]") == 2
    lacking = boxed.job(command="ls", requires={"python": "torch"})
    assert "could not be checked against `requires`" in boxed.muster("run", lacking, code=1).stderr


def test_a_root_agent_runs_a_container_as_the_jobs_account(boxed, short_folder):
    """The first admin's is `nobody`."""
    public = Path(short_folder) / "public"
    for name in ("own/data", "closed/inner"):
        (public / name).mkdir(parents=True)
    (public / "own/data/rows").write_text("from the mount\n")
    (public / "own/link").symlink_to("data")
    os.chown(public / "own", 65534, 65534)
    (public / "closed").chmod(0o700)
    os.chmod(short_folder, 0o711)
    fields = {}
    is_podman = boxed.nodes()["a"]["container_runtime"] == "podman"
    if not is_podman:  # Apptainer runs as that account, and so must reach the image.
        fields["image"] = str(shutil.move(boxed.folder / "image", public))
    for name in "ab":
        kill(boxed.agents[name])
        boxed.env["MUSTER_AGENT_RUN_AS"] = "user"
        boxed.start_node(name)

    command = f"id -u; cat /etc/flavour $MUSTER_SETUP_DIR/by {public}/own/data/rows; id -u > out"
    setup = "id -u > $MUSTER_SETUP_DIR/by"
    job = boxed.job(name="x", command=command, setup=setup, mounts=[f"{public}/own/data"], **fields)
    assert boxed.muster("run", job).stdout == "65534\nfrom the image\n65534\nfrom the mount\n"
    assert boxed.fetch("x") == {"out": b"65534\n"}

    job = boxed.job(command="ls", mounts=[f"{public}/closed/inner"], **fields)
    assert f"{public}/closed is closed to it" in boxed.muster("run", job, code=1).stderr
    if is_podman:
        job = boxed.job(command="ls", mounts=[f"{public}/own/link"])
        assert f"name {public}/own/data instead" in boxed.muster("run", job, code=1).stderr
