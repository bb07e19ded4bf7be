"""Jobs that run as the agent reach neither it nor each other, on each kind of kernel."""

import os
import platform
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import lesser_kernel
import pytest
import standby_jobs
from harness import BIN, Cluster, kill, wait_until

SECRET = "hf_only_for_ada"
OWN = '"$(dirname "$MUSTER_EVENTS")"'
MIB = 1 << 20
PYTHON = "/usr/bin/python3"  # The tests' own may be closed to another account.
RENAMES = """
import os, sys, tempfile
os.mkdir("saves")
with tempfile.NamedTemporaryFile("w", delete=False) as file:
    file.write("saved")
os.replace(file.name, "model")
os.rename("model", "saves/model")
assert (open("saves/model").read(), os.listdir("saves")) == ("saved", ["model"])
assert not os.path.exists(file.name)
with tempfile.NamedTemporaryFile("w", delete=False) as file:
    os.replace(file.name, "late")
    file.write("saved")
assert open("late").read() == "saved"
inode = os.stat(folder := tempfile.mkdtemp()).st_ino
os.rename(folder, "final")
assert os.stat("final").st_ino == inode
# Out of the job's folder, and back.
os.symlink("model", "saves/best")
os.rename("final", "saves/final")
for here, there in [("saves", sys.argv[1] + "/out/"), (sys.argv[1] + "/out", "back")]:
    os.rename(here, there)
    assert not os.path.exists(here) and sorted(os.listdir(there)) == ["best", "final", "model"]
assert (os.readlink("back/best"), open("back/best").read()) == ("model", "saved")
# A rename must fail rather than lose what is written after it.
with open("back/final/log", "w") as file:
    try:
        os.rename("back", sys.argv[1] + "/out")
        os.symlink(sys.argv[1] + "/out", "back")
    except OSError:
        assert os.listdir(sys.argv[1]) == []
    file.write("saved")
assert open("back/final/log").read() == open("back/model").read() == "saved"
"""


class Kernel(NamedTuple):
    expected: str  # In the agent's log.
    has_namespaces: bool = True
    abi: int | None = None
    uid: int | None = None


def kernel(name, *args, is_slow=True, **options):
    return pytest.param(Kernel(*args, **options), id=name, marks=[pytest.mark.slow] * is_slow)


KERNELS = [
    kernel("namespace", " namespace", is_slow=False),
    kernel("allow-list", "an allow-list", has_namespaces=False, is_slow=False),
    kernel("namespace-abi-2", "namespace, with Landlock ABI 2", abi=2),
    kernel("namespace-abi-1", "a user namespace;", abi=1),
    kernel("allow-list-abi-1", "allow-list, with Landlock ABI 1", has_namespaces=False, abi=1),
    kernel("plain-namespace", "a user namespace", uid=61003),
    kernel("plain-namespace-no-landlock", "a user namespace;", uid=61003, abi=0),
    kernel("plain-allow-list", "an allow-list", has_namespaces=False, uid=61003),
]
on_each_kernel = pytest.mark.parametrize("site", KERNELS, indirect=True)
on_a_bare_kernel = pytest.mark.parametrize(
    "site", [kernel("bare", "", has_namespaces=False, abi=0, is_slow=False)], indirect=True
)


class Site(Cluster):
    """Its daemons run on a lesser kernel, and perhaps under another account."""

    def __init__(self, folder, limits):
        super().__init__(folder)
        self.env |= {"MUSTER_AGENT_NO_CONFINE": None, "MUSTER_AGENT_MIX_USERS": None}
        self.kernel = limits
        self.abi = lesser_kernel.landlock_abi() if limits.abi is None else limits.abi
        self.env["PATH"] = "/usr/bin:/bin"
        self.config = folder / "home/.config/muster/config.yaml"
        self.config.parent.mkdir(parents=True)
        self.config.write_text("token: the account's own\n")
        (folder / "home/notes").write_text("notes\n")
        (folder / "shared").mkdir()
        for path in [folder, *folder.rglob("*")] if limits.uid else []:
            os.chown(path, limits.uid, limits.uid)

    def start(self, program, *args, env=None):
        flags = [] if self.kernel.has_namespaces else ["--no-namespaces"]
        for flag, value in (("--landlock", self.kernel.abi), ("--uid", self.kernel.uid)):
            flags += [] if value is None else [flag, value]
        command = [lesser_kernel.__file__, *flags, BIN / program, *args]
        return super().start(sys.executable, "-S", *command, env=env)

    def start_confined(self, name, *flags):
        agent = self.start_agent(name, *flags)
        if self.kernel.has_namespaces and " namespace" not in agent.output():
            pytest.skip("this machine allows no namespace")
        assert self.kernel.expected in agent.output()
        return agent

    def output_of(self, line, *flags, code=0):
        return self.muster("run", *flags, "--", "sh", "-c", line, code=code).stdout


@pytest.fixture
def site(request):
    limits = request.param
    if platform.machine() not in lesser_kernel.UNSHARE or not os.path.exists(PYTHON):
        pytest.skip(f"needs x86-64 or ARM64, and {PYTHON}")
    if lesser_kernel.landlock_abi() < (2 if limits.abi is None else limits.abi):
        pytest.skip("needs a newer Landlock")
    if limits.uid:
        if os.geteuid() != 0:
            pytest.skip("needs root, to run as another account")
        if subprocess.run(["test", "-x", BIN / "muster"], user=limits.uid, check=False).returncode:
            pytest.skip("the build is closed to other accounts")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        closing(Site(Path(folder), limits)) as made,
    ):
        made.start_coordinator()
        yield made


def those_that_work(commands):
    """A script that prints each of the commands that succeeds."""
    return "\n".join(
        f"if ( {command} ) >/dev/null 2>&1; then cat <<'END'\n{command}\nEND\nfi"
        for command in commands
    )


def start_victim(site):
    """Returns the job, its rank, its supervisor, its own folder, its setup's and its hook's."""
    ada = site.add_user("ada")
    site.muster("secret", "set", "TOKEN", *ada, stdin=None, input=SECRET)
    line = f"""echo $TOKEN > kept; echo $$ $PPID {OWN} $MUSTER_SETUP_DIR $MUSTER_HOOK
        {site.gate().wait}"""
    setup = "setup=touch $MUSTER_SETUP_DIR/built"
    job = site.submit(line, *ada, "--secret", "TOKEN", "--set", setup)
    words = wait_until(lambda: [line for line in site.logs(job).splitlines() if "/hooks/" in line])
    return job, *words[0].split()


@on_each_kernel
def test_a_job_reaches_neither_the_agent_nor_another_job(site):
    (private := site.folder / "private").write_text("keys\n")
    agent = site.start_confined("a", "--hide", private)
    site.write("code", "text\n")
    job, rank, supervisor, own, setup, hook = start_victim(site)
    site.start_agent("b")
    site.muster("drain", "b")
    state = site.folder / "a"
    (cached,) = (state / "files-v1").iterdir()
    enter = f"""import os, socket, sys; os.chdir("{own}"); s = socket.socket(socket.AF_UNIX)
s.connect("exec"); start = b"0\\0\\0\\0" + b"1\\0env\\0"
s.send(b"s" + len(start).to_bytes(4, sys.byteorder) + start); sys.exit(not s.recv(9))"""
    files = [
        *(state / "identity.yaml", site.folder / "b/identity.yaml", cached, site.config, private),
        *(site.state / name for name in ("join.yaml", "admin.yaml", "muster.db")),
        *(f"{own}/../../work/kept", f"{own}/exec-key", f"/proc/{rank}/cwd/kept"),
        *(f"/proc/{process}/environ" for process in (rank, agent.pid, site.coordinator.pid)),
        *(f"/proc/{process}/root{state}/identity.yaml" for process in (agent.pid, "$PPID")),
        *(f"/proc/{supervisor}/fd/4", "../../../identity.yaml"),
    ]
    commands = [
        *(f"cat {path}" for path in files),
        *(f"true < /proc/{process}/mem" for process in (rank, supervisor, agent.pid)),
        *(f"echo >> {path}" for path in (cached, f"{setup}/built", f"{hook}/sitecustomize.py")),
        *(f"echo k > {own}/control", f"{PYTHON} -c '{enter}'", f"ln {state}/identity.yaml mine"),
        f"umount -l {state} && cat {state}/identity.yaml",
        f"unshare -Urm sh -c 'umount -l {state} && cat {state}/identity.yaml'",
        *(f"kill -0 {process}" for process in (rank, supervisor, agent.pid) if site.abi >= 6),
        "cat code",
    ]
    site.write("try.sh", those_that_work(commands))
    bob = site.add_user("bob")
    assert site.output_of("exec dash try.sh", *bob) == "cat code\n"
    prepared = site.output_of("true", *bob, "--set", "setup=dash try.sh")
    assert [line for line in prepared.splitlines() if "/" in line] == []
    inside = site.submit(f"echo ready; {site.gate().wait}", *bob)
    site.await_output(inside, "ready")
    assert site.muster("exec", inside, *bob, "--", "dash", "try.sh").stdout == "cat code\n"
    site.gate().open()
    assert len(site.finish(job)["attempts"]) == 1
    assert not site.nodes()["a"]["one_user_at_a_time"]


@on_each_kernel
def test_scripts_keep_their_files_and_their_own_processes(site):
    site.start_confined("a")
    places = ["$HOME", "$HOME/.config", "$TMPDIR", "/dev/shm", site.folder / "shared", "."]
    places += ["/tmp", site.folder] if site.kernel.has_namespaces else []
    name = site.folder.name + "-file"
    line = "\n".join(f"echo x > {p}/{name}; cat {p}/{name}; rm {p}/{name}" for p in places)
    site.write("renames.py", RENAMES)
    # Before its second ABI, Landlock lets nothing move between folders.
    if site.kernel.has_namespaces or site.abi > 1:
        line += f"\n{PYTHON} renames.py {site.folder}/shared"
    line += "\ncat $HOME/notes; ls / /tmp > /dev/null; grep -c ^Uid /proc/self/status"
    assert site.output_of(line) == "x\n" * len(places) + "notes\n1\n"

    job = site.submit(f"echo $$; {site.gate().wait}; echo end > result")
    rank = site.await_output(job, "\n").strip()
    kill(site.agents["a"])
    site.start_agent("a")
    look = f"kill -0 {rank} && grep -zc MUSTER_JOB_ID /proc/{rank}/environ"
    assert site.muster("exec", job, "--", "sh", "-c", look).stdout == "1\n"
    site.gate().open()
    site.finish(job)
    assert site.fetch(job) == {"result": b"end\n"}


@on_each_kernel
def test_what_one_user_writes_to_its_home_reaches_no_other(site):
    home = site.folder / "home"
    hub = ".cache/huggingface"
    logins = [".netrc", ".ssh/id_rsa", ".aws/credentials", f"{hub}/token"]
    readable = ["data/rows", ".conda/envs/a/python", f"{hub}/hub/models--a/refs/main"]
    for name in logins + readable:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("account\n")
    for path in home.rglob("*") if site.kernel.uid else []:
        os.chown(path, site.kernel.uid, site.kernel.uid)
    site.start_confined("a")
    ada, bob = site.add_user("ada"), site.add_user("bob")

    written = [*logins, "runs/result", f"{hub}/hub/models--a/more"]
    write = "\n".join(f"mkdir -p ~/{Path(name).parent}; echo ada > ~/{name}" for name in written)
    site.output_of(write, *ada)
    assert site.output_of("cd; cat " + " ".join(written), *ada) == "ada\n" * len(written)
    assert site.output_of("cd; cat " + " ".join(readable), *bob) == "account\n" * len(readable)
    tries = [f"cat {top}/{name}" for top in ("~", home) for name in written]
    tries += [f"echo x >> {path}" for path in ("~/data/rows", "~/data/new", f"{home}/notes")]
    assert site.output_of(those_that_work(tries), *bob) == ""
    assert "confines" in site.muster("run", *bob, "--", "touch", home / "data/x", code=1).stderr
    site.output_of("echo bob > ~/data/named", *bob, "--set", f"mounts=[{home}/data]")

    # The account's own user has the home as it is outside.
    line = f"echo admin > ~/data/result; cd; cat data/named {' '.join(logins)}"
    assert site.output_of(line) == "bob\n" + "account\n" * len(logins)
    assert (home / "data/result").read_text() == "admin\n"


@pytest.mark.parametrize("site", KERNELS[:1], indirect=True)
def test_the_next_holder_of_a_name_gets_neither_the_setup_nor_the_home(site):
    site.start_confined("a")
    setup = ("--set", "setup=true")
    line = "for f in $MUSTER_SETUP_DIR/login ~/.netrc; do echo x >> $f; wc -l < $f; done"
    for _ in range(2):
        ada = site.add_user("ada")
        for count in "12":
            assert site.output_of(line, *ada, *setup).split()[-2:] == [count] * 2
        site.muster("user", "rm", "ada")


@pytest.mark.parametrize("site", KERNELS[5:6], indirect=True)
def test_a_user_namespace_is_named_where_it_refuses_a_group(site):
    site.start_confined("a")
    failed = site.muster("run", "--", "sh", "-c", "touch file; chgrp 61777 file", code=1)
    assert "only to the account's main group" in failed.stderr


@on_each_kernel
def test_the_agent_does_not_follow_a_jobs_links(site):
    site.start_confined("a")
    victim, _, _, own, _, _ = start_victim(site)
    credential = site.folder / "a/identity.yaml"
    before = credential.read_text()
    bob = site.add_user("bob")
    line = f"""ln -s {credential} stolen; ln -s {own}/../../work folder
        ln -sf {credential} $MUSTER_EVENTS; ln -sf {own}/../../work/kept {OWN}/log
        ln -sf {own}/exec {OWN}/exec; ln -s {own}/exec-key {OWN}/key; mv {OWN}/key {OWN}/exec-key
        touch {site.folder}/shared/laid; {site.gate("end").wait}
        mv {OWN} $MUSTER_SCRATCH_DIR/own; ln -s {own} {OWN}; echo text > result"""
    job = site.submit(line, *bob)
    wait_until((site.folder / "shared/laid").exists)
    entered = site.muster("exec", job, *bob, "--", "printenv", "MUSTER_JOB_ID", code=None)
    assert victim not in entered.stdout
    site.gate("end").open()
    site.muster("wait", job, code=None)
    hidden = site.muster("run", *bob, "--set", f"mounts=[{credential}]", "--", "true", code=1)
    assert f"the node hides {credential}" in hidden.stderr
    site.muster("run", *bob, "--set", f"setup=ln -sf {credential} {OWN}/launch.pb", "--", "true")
    assert credential.read_text() == before
    token = before.split('"')[-2]
    for path in (*(site.state / "logs").rglob("*"), *(site.state / "blobs").rglob("*")):
        for text in (token, SECRET):
            assert not path.is_file() or text.encode() not in path.read_bytes()
    site.gate().open()
    assert len(site.finish(victim)["attempts"]) == 1


def check_that_inputs_are_each_jobs_own(site):
    site.write("code", "clean\n")
    (data := site.folder / "shared/data").mkdir()
    (data / "small").write_text("clean\n")
    (data / "large").write_bytes(b"clean\n".ljust(17 * MIB, b"\0"))
    first = site.submit("echo clean > result; cp result big; truncate -s 17M big")
    site.finish(first)
    flags = ("--set", f"inputs=[{data}]", "--after", first)
    files = "code data/small data/large $MUSTER_AFTER_DIR/*/result $MUSTER_AFTER_DIR/*/big"
    read = f"head -qc 6 {files}"
    neighbour = site.submit(f"echo ready; {site.gate().wait}; {read}", *flags)
    site.await_output(neighbour, "ready")
    spoil = f"""for file in {files}; do
        ln $file link 2>/dev/null || true
        for name in $file link; do (chmod u+w $name; echo dirty 1<> $name) 2>/dev/null || true; done
        rm -f link
    done; echo beside > data/cache; head -qc 6 code data/small"""
    assert site.output_of(spoil, *flags) == "dirty\n" * 2
    site.gate().open()
    site.finish(neighbour)
    assert site.logs(neighbour) == "ready\n" + "clean\n" * 5
    assert site.output_of(read, *flags) == "clean\n" * 5


@on_each_kernel
def test_no_job_sees_anothers_write_to_an_input(site):
    site.start_confined("a")
    check_that_inputs_are_each_jobs_own(site)


@on_a_bare_kernel
def test_a_node_that_cannot_confine_takes_one_user_at_a_time_and_copies_inputs(site):
    assert "allows neither Landlock nor namespaces" in site.start_agent("a").output()
    assert site.nodes()["a"]["one_user_at_a_time"]
    check_that_inputs_are_each_jobs_own(site)
    assert "one user's jobs at a time" not in site.start_agent("b", "--mix-users").output()
    assert not site.nodes()["b"]["one_user_at_a_time"]


@pytest.mark.parametrize("site", KERNELS[:1], indirect=True)
def test_a_large_input_is_not_copied_and_a_write_to_it_says_why_it_fails(site):
    site.start_confined("a")
    (data := site.folder / "shared/data").mkdir()
    (data / "large").write_bytes(bytes(17 * MIB))
    flags = ("--set", f"inputs=[{data}]")
    if site.output_of("stat -c %h data/large", *flags) == "1\n":
        assert subprocess.run(["cp", "--reflink", data / "large", data / "x"], check=True)
        pytest.skip("this file system has reflinks")
    failed = site.muster("run", *flags, "--", "chmod", "u+w", "data/large", code=1)
    assert "this node confines its jobs" in failed.stderr
    moved = site.muster("run", *flags, "--set", "setup=mv data other", "--", "true", code=1)
    assert "moved the input" in moved.stderr
    # Too many to copy, and too many to mount one by one.
    for number in range(32):
        (data / f"part-{number}").write_bytes(bytes(9 * MIB))
    line = "stat -c %h data/part-0; chmod u+w data/part-0"
    assert int(site.output_of(line, *flags, code=1).split()[0]) > 1


@on_each_kernel
def test_a_warm_start_is_confined_like_the_cold_one_before_it(site):
    site.start_confined("a")
    (data := site.folder / "shared/data").mkdir()
    (data / "large").write_bytes(bytes(17 * MIB))
    tries = those_that_work(
        [
            "test -s data/large",
            "echo > $TMPDIR/x && echo >> written",
            "chmod u+w data/large",
            f"cat {site.config}",
            f"cat {site.folder}/a/lock",
            f"cat /proc/{site.agents['a'].pid}/environ",
        ]
    )
    script = f"import library, os\nos.system({tries!r})\nprint('tried')"
    job = standby_jobs.submit_script(site, script, inputs=[str(data)])
    rank = standby_jobs.ready_rank(site, job)
    is_warm = site.kernel.has_namespaces
    if is_warm:
        standby_jobs.await_standbys(site)
    os.kill(rank, signal.SIGKILL)
    site.finish(job)
    first, _, second = site.logs(job).partition(f"READY {rank}\n")
    assert first.startswith("test -s data/large\necho > $TMPDIR")
    assert "cat " not in first
    assert second.startswith(standby_jobs.WARM) == is_warm
    assert first in second
    assert "cat " not in second


@pytest.mark.parametrize("site", KERNELS[5:6], indirect=True)
def test_ssh_finds_its_settings_owned_by_the_job(site):
    if not os.path.isdir(folder := "/etc/ssh/ssh_config.d"):
        pytest.skip(f"needs {folder}")
    # In mounts that end with the agent.
    lay = f'mount -t tmpfs tmpfs {folder} && echo Port 7 > {folder}/a.conf && exec "$@"'
    agent = [sys.executable, lesser_kernel.__file__, "--uid", site.kernel.uid, BIN / "muster-agent"]
    command = ["--mount", "sh", "-c", lay, "sh", *agent, *site.agent_flags("a")]
    started = Cluster.start(site, "/usr/bin/unshare", *command)
    wait_until(lambda: "joined" in started.output())
    line = f"stat -c %u {folder}/a.conf; cat {folder}/a.conf"
    assert site.output_of(line) == f"{site.kernel.uid}\nPort 7\n"


@pytest.mark.parametrize("site", KERNELS[1:2], indirect=True)
def test_an_allow_list_is_named_where_it_refuses_a_new_file(site):
    site.start_confined("a")
    failed = site.muster("run", "--", "touch", site.folder / "new", code=1)
    assert "this node confines its jobs" in failed.stderr


@pytest.mark.parametrize("site", KERNELS[1:2], indirect=True)
def test_a_containers_mount_does_not_show_what_is_hidden(site):
    # It gives the container all of the machine, which holds what the job has asked for.
    runtime = site.folder / "shared/podman"
    runtime.write_text(f"#!/bin/sh\nexec {BIN}/muster-supervisor --inside\n")
    runtime.chmod(0o755)
    site.start_confined("a", "--container-runtime", runtime)
    paths = [site.folder / "a/identity.yaml", site.state / "admin.yaml", site.folder / "home/notes"]
    flags = ("--set", "image=tiny", "--set", f"mounts=[{site.folder}]")
    line = "touch mine\n" + those_that_work(f"cat {path}" for path in paths)
    assert site.output_of(line, *flags) == f"cat {paths[-1]}\n"


def test_confinement_can_be_turned_off(cluster):
    cluster.env.pop("MUSTER_AGENT_MIX_USERS", None)
    assert "as --no-confine says" in cluster.start_agent("a", "--no-confine").output()
    assert cluster.nodes()["a"]["one_user_at_a_time"]
    cluster.muster("run", "--", "test", "-r", cluster.folder / "a/identity.yaml")
    for flags in (["--hide", "missing"], ["--hide", "/"], ["--hide", ".", "--no-confine"]):
        refused = cluster.run("muster-agent", *cluster.agent_flags("b"), *flags, code=2)
        assert "hide" in refused.stderr
