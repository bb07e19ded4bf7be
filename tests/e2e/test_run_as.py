"""A root agent runs each job as its user's account. No test changes the machine's accounts."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import standby_jobs
from bucket_jobs import KEYS, Bucket, set_secrets
from harness import BIN, SAMPLE_TEXT, kill, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to run jobs as other accounts"),
]

ALICE, BOB, NOBODY = 61001, 61002, 65534
SECRET = "only-root-may-read-this"
ATTEMPT = '"$(dirname "$MUSTER_EVENTS")"'
# What the documentation says is enough.
CAPABILITIES = "-all,+chown,+dac_override,+fowner,+kill,+setgid,+setuid"


@pytest.fixture
def public():
    """A folder that every account can reach, unlike the cluster's."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def site(cluster, public):
    """Its agents get root's default. `act_as` chooses who its commands come from."""
    cluster.folder.chmod(0o700)
    cluster.env["MUSTER_AGENT_RUN_AS"] = None
    cluster.env["MUSTER_AGENT_CONTAINER_RUNTIME"] = "none"
    # Ranks inherit this, but not the HOME by which the harness knows its processes.
    cluster.env["NCCL_TEST_FOLDER"] = str(public)

    def act_as(name, account=None):
        config = cluster.folder / f"{name}.yaml"
        if not config.exists():
            flags = ["--role", "user", *(["--account", account] if account else [])]
            admin = {"MUSTER_CONFIG": cluster.state / "admin.yaml"}
            config.write_text(cluster.muster("user", "add", name, *flags, env=admin).stdout)
        cluster.env["MUSTER_CONFIG"] = str(config)

    cluster.act_as = act_as
    cluster.alice = lambda: act_as("alice", f"{ALICE}:{ALICE}")
    cluster.bob = lambda: act_as("bob", f"{BOB}:{BOB}")
    cluster.open_gate = cluster.gate(public / "gate")
    yield cluster
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("NCCL_TEST_FOLDER") == str(public):
                process.kill()


def run(site, line, *flags, code=0):
    return site.muster("run", *flags, "--", "sh", "-c", line, code=code)


def with_few_rights(site, state):
    flags = ["--join", site.state / "join.yaml", "--state-dir", state, "--name", "a"]
    setpriv = shutil.which("setpriv") or pytest.skip("needs setpriv")
    return setpriv, "--bounding-set", CAPABILITIES, BIN / "muster-agent", *flags


def is_reachable(path):
    return (
        subprocess.run(["test", "-x", path], user=ALICE, extra_groups=[], check=False).returncode
        == 0
    )


def has_reached_the_coordinator(site, text):
    files = [path for path in site.state.rglob("*") if path.is_file()]
    assert files
    return any(text.encode() in path.read_bytes() for path in files)


def test_a_warm_start_has_the_ids_and_the_groups_of_a_cold_one(site, public):
    site.start_agent("a")
    site.alice()
    (packages := public / "site-packages").mkdir()
    (packages / "library.py").write_text("import os\nPID, VALUE = os.getpid(), 1")
    line = "grep -E '^(Uid|Gid|Groups|Cap)' /proc/self/status; grep -c /muster- /proc/self/cgroup"
    script = f"import library, os\nos.system({line!r})"
    variables = {"PYTHONPATH": str(packages), "PATH": "/usr/bin:/bin"}
    job = standby_jobs.submit_script(site, script, env=variables)
    rank = standby_jobs.ready_rank(site, job)
    supervisor = psutil.Process(rank).parent()
    wait_until(lambda: any(map(standby_jobs.is_waiting, supervisor.children())))
    os.kill(rank, signal.SIGKILL)
    site.finish(job)
    first, _, second = site.logs(job).partition(f"READY {rank}\n")
    assert f"Uid:\t{ALICE}\t{ALICE}" in first
    assert first in second
    assert "imported in advance" in second
    wait_until(lambda: not supervisor.is_running())


def test_a_job_has_its_accounts_ids_and_nothing_of_roots(site):
    variables = {"XDG_CACHE_HOME": site.folder, "HF_HOME": site.folder}
    site.start_agent("a", "--job-group", "61100", env=variables)
    line = """
        grep -E '^(Uid|Gid|Groups|CapPrm|CapEff|CapAmb):' /proc/self/status | cut -d: -f2 | xargs
        echo $USER $(stat -c %u:%a $TMPDIR) ${XDG_CACHE_HOME-none} ${HF_HOME-none} > /dev/stdout
        touch ~/mine && stat -c '%u %a' ~/.. .."""
    daemon = pwd.getpwnam("daemon")
    for switch, name, uid, gid in [
        (lambda: None, "nobody", NOBODY, pwd.getpwnam("nobody").pw_gid),
        (site.alice, str(ALICE), ALICE, ALICE),
        (lambda: site.act_as("daemon"), "daemon", daemon.pw_uid, daemon.pw_gid),
    ]:
        switch()
        ids = [*[uid] * 4, *[gid] * 4, *sorted([gid, 61100]), *["0" * 16] * 3]
        assert run(site, line).stdout.splitlines() == [
            " ".join(map(str, ids)),
            f"{name} {uid}:700 none none",
            *[f"{uid} 700"] * 2,
        ]
    wait_until(lambda: not [*site.folder.glob("a/attempts/*"), *site.folder.glob("a/records/*")])


def test_a_missing_account_and_root_are_refused_with_the_fix(site):
    site.start_agent("a")
    for name, account, words in [
        ("stranger", None, 'no Unix account "stranger"; make it there'),
        ("wheel", f"{ALICE}:0", "has root's group"),
        ("boss", "root", "--allow-root-jobs"),
    ]:
        site.act_as(name, account)
        assert words in run(site, "echo ran", code=1).stderr
    kill(site.agents["a"])
    site.start_agent("a", "--allow-root-jobs")
    assert run(site, "id -u").stdout == "0\n"
    site.alice()
    assert run(site, "id -u").stdout == f"{ALICE}\n"


def test_a_job_reaches_neither_the_agent_nor_another_users_job(site):
    agent = site.start_agent("a")
    site.alice()
    site.write("code.txt", "alice's")
    site.muster("secret", "set", "TOKEN", input="hf_verysecret", stdin=None)
    line = f"echo $$ $PPID $PWD $HOME; {site.open_gate.wait}"
    job = site.submit(line, "--secret", "TOKEN")
    rank, supervisor, workdir, home = site.await_output(job, "\n").split()
    state = Path(workdir).parents[2]
    (cached,) = (site.folder / "a/files-v1").iterdir()
    (record,) = (site.folder / "a/records").iterdir()
    tries = [
        *(f"cat {state}/{name}" for name in ("identity.yaml", f"files-v1/{cached.name}")),
        f"cat {state}/records/{record.name}",
        f"cat {workdir}/code.txt",
        f"cat /proc/{rank}/environ",
        f"cat /proc/{supervisor}/fd/4",
        f"ls {home}",
        f"ls {state}/attempts",
        "mv $MUSTER_JOB_DIR $MUSTER_JOB_DIR.old",
        *(f"/bin/kill -0 {target}" for target in (agent.pid, rank, supervisor, "$PPID")),
    ]
    site.bob()
    # The agent's thread for an attempt has that attempt's effective uid.
    threads = f"for t in $(ls /proc/{agent.pid}/task); do kill -0 $t 2>/dev/null && echo $t; done"
    script = "\n".join([threads, *(f"{line} 2>&1 | sed 's/.*: //'" for line in tries)])
    answers = run(site, script).stdout.splitlines()
    assert len(answers) == len(tries)
    assert set(answers) == {"Permission denied", "Operation not permitted"}
    site.open_gate.open()
    site.alice()
    site.finish(job)


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("{closed}/secret", "{closed}"),
        # These are open to all, behind a closed folder that the agent's own /proc leads past.
        ("/proc/self/cwd/secret", "/proc/self/cwd"),
        ("/proc/{agent}/cwd/secret", "/proc/{agent}/cwd"),
    ],
)
def test_links_get_a_job_nothing_that_it_could_not_read_or_change(site, public, file, folder):
    agent = site.start_agent("a")
    closed = public / "closed"
    closed.mkdir(mode=0o700)
    for place in (closed, site.work):
        (place / "secret").write_text(f'{{"warning": "{SECRET}"}}\n')
        (place / SECRET).touch()
    file, folder = (path.format(closed=closed, agent=agent.pid) for path in (file, folder))
    (public / "empty").mkdir()
    site.alice()
    announce = """echo '{"checkpoint": "secret"}' >> $MUSTER_EVENTS"""
    for line in [
        f"ln -s {file} $MUSTER_EVENTS",
        f"rmdir $MUSTER_OUTPUT_DIR; ln -s {folder} $MUSTER_OUTPUT_DIR",
        f"rmdir $MUSTER_CHECKPOINT_DIR; ln -s {folder} $MUSTER_CHECKPOINT_DIR; {announce}",
        f"cd ..; rmdir work; ln -s {folder} work",
        f"cd {ATTEMPT}; rm log; ln -s {file} log; ln -s {folder} frozen; ln -s {file} pace",
    ]:
        site.finish(site.submit(line, "--workdir", public / "empty"))
    assert not has_reached_the_coordinator(site, SECRET)
    for place in (closed, site.work):
        assert {path.name for path in place.iterdir()} == {"secret", SECRET}
        assert SECRET in (place / "secret").read_text()


def test_a_job_cannot_work_in_a_folder_that_is_closed_to_it(site):
    site.start_agent("a")
    site.alice()
    inner = site.folder / "inner"
    inner.mkdir()
    refused = run(site, "echo ran", "--set", f"mounts=[{inner}]", code=1).stderr
    assert f"cannot reach what the job needs at {inner}, because /" in refused


def test_fifos_hold_nothing_up_and_exec_reaches_no_other_socket(site, public):
    site.start_agent("a")
    site.alice()
    with socket.socket(socket.AF_UNIX) as roots:
        roots.bind(str(public / "socket"))
        (public / "socket").chmod(0o600)
        roots.listen()
        roots.setblocking(False)
        fifos = "for name in events.jsonl journal pace; do rm -f $name; mkfifo $name; done"
        job = site.submit(
            f"cd {ATTEMPT}; ln -sf {public}/socket exec; echo up; {site.open_gate.wait}; {fifos}"
        )
        site.await_output(job, "up")
        assert site.muster("exec", job, "--", "true", code=None).returncode != 0
        with pytest.raises(BlockingIOError):
            roots.accept()
    site.open_gate.open()
    assert site.finish(job, code=None)["state"] == "failed"


def test_files_and_setups_come_as_the_users_and_the_cache_stays_roots(site):
    site.start_agent("a")
    site.write("data/rows", "rows\n")
    site.write("tool", "#!/bin/sh\necho tool\n").chmod(0o755)
    command = """
        ./tool; cat data/rows $MUSTER_SETUP_DIR/by; stat -c %u tool
        if [ $(stat -c %h data/rows) != 1 ]; then chmod u+w data/rows 2>/dev/null || true; fi
        (echo spoilt >> data/rows) 2>/dev/null || true; id -u > out"""
    setup = "echo setting up; id -u > $MUSTER_SETUP_DIR/by"
    job = site.write("job.yaml", {"command": command, "setup": setup, "inputs": ["data"]})
    for switch, uid, first in [(site.alice, ALICE, 1), (site.bob, BOB, 1), (site.alice, ALICE, 0)]:
        switch()
        made = site.muster("submit", job).stdout.strip()
        assert site.finish(made)["attempts"][0]["warnings"] == []
        assert site.logs(made) == "setting up\n" * first + f"tool\nrows\n{uid}\n{uid}\n"
        assert site.fetch(made) == {"out": f"{uid}\n".encode()}
    assert {path.stat().st_uid for path in (site.folder / "a/files-v1").iterdir()} == {0}


def test_a_job_is_adopted_as_its_user_whatever_it_wrote_in_its_folder(site, public):
    (public / "secret").write_text(SECRET)
    (public / "secret").chmod(0o600)
    site.start_agent("a")
    site.alice()
    line = f"""echo up; {site.open_gate.wait}; cd ..; ln -s {public}/secret $MUSTER_EVENTS
        echo saved > $MUSTER_OUTPUT_DIR/model"""
    job = site.submit(line)
    site.await_output(job, "up")
    kill(site.agents["a"])
    # A well-formed record that names another account, where an agent for itself would keep it.
    (record,) = (site.folder / "a/records").iterdir()
    forged = record.read_bytes().replace(f"{ALICE}:{ALICE}".encode(), b"00000:00000")
    assert forged != record.read_bytes()
    (site.folder / "a/attempts" / job / ".muster" / record.name / "launch.pb").write_bytes(forged)
    agent = site.start_agent("a", "--allow-root-jobs", "--retention", "2s")
    assert site.muster("exec", job, "--", "id", "-u").stdout == f"{ALICE}\n"
    site.open_gate.open()
    (attempt,) = site.finish(job)["attempts"]
    assert "the metrics could not be saved" in attempt["warnings"][0]
    assert site.fetch(job) == {"model": b"saved\n"}
    assert not has_reached_the_coordinator(site, SECRET)
    wait_until(lambda: f'deleting "{site.folder}/a/unsaved/{record.name}"' in agent.output())
    wait_until(lambda: not any((site.folder / "a/unsaved").iterdir()))


@pytest.mark.parametrize(("before", "after"), [("self", "user"), ("user", "self")])
def test_running_jobs_outlive_a_change_of_run_as(site, before, after):
    uids = {"self": 0, "user": NOBODY}
    site.start_agent("a", "--run-as", before)
    line = f"""id -u; {site.open_gate.wait}; cd $MUSTER_CHECKPOINT_DIR; echo 1 > step
        echo "{{\\"checkpoint\\": \\"$PWD/step\\"}}" >> $MUSTER_EVENTS"""
    job = site.submit(line)
    assert site.await_output(job, "\n") == f"{uids[before]}\n"
    kill(site.agents["a"])
    site.start_agent("a", "--run-as", after)
    site.open_gate.open()
    assert [attempt["warnings"] for attempt in site.finish(job)["attempts"]] == [[]]
    assert site.fetch(job) == {"checkpoints/step": b"1\n"}
    assert run(site, "id -u").stdout == f"{uids[after]}\n"
    wait_until(lambda: not any((site.folder / "a/attempts").iterdir()))


def test_few_capabilities_do_for_stacks_restarts_and_a_save_through_a_shell(site, public):
    if not is_reachable(sys.executable):
        pytest.skip("needs a Python that other accounts can reach")
    site.start_and_await("joined", *with_few_rights(site, public / "agent"))
    site.alice()
    site.write("data", "rows")
    source = """
import os, pathlib, signal, sys, time
def load_batch():
    pathlib.Path(os.environ["MUSTER_CHECKPOINT_DIR"], "step").write_text(open("data").read())
    open(os.environ["MUSTER_EVENTS"], "a").write('{"checkpoint": "step", "step": 1}\\n')
    time.sleep(1000)
if "MUSTER_RESUME_FROM" not in os.environ:
    load_batch()
def save(*_):
    pathlib.Path("saved").write_text(open(os.environ["MUSTER_RESUME_FROM"]).read())
    sys.exit()
signal.signal(signal.SIGTERM, save)
while True:
    print("resumed")
    time.sleep(0.2)"""
    site.write("train.py", source)
    flags = ["--restarts", 1, "--set", "hang_timeout=3s", "--set", "inputs=[data]"]
    job = site.submit("python train.py; true", *flags)
    site.await_output(job, "resumed")
    assert site.status(job)["attempts"][0]["root_cause"]["kind"] == "hang"
    site.muster("stop", job)
    files = site.fetch(job)
    assert files["saved"] == b"rows"
    assert any(b"in load_batch" in text for name, text in files.items() if "muster-stacks" in name)


def test_the_trainer_runs_on_two_nodes_as_nobody(site):
    if not is_reachable(BIN / "muster-trainer"):
        pytest.skip("needs a trainer that other accounts can reach")
    for name in "ab":
        site.start_agent(name)
    shutil.copy(SAMPLE_TEXT, site.work / "notes.txt")
    trainer = {"data": "notes.txt", "layers": 1, "width": 16, "heads": 2, "steps": 4}
    file = site.write("job.yaml", {"trainer": trainer, "resources": {"nodes": 2}})
    job = site.muster("submit", file).stdout.strip()
    assert site.finish(job)["attempts"][0]["warnings"] == []
    assert any(name.endswith(".safetensors") for name in site.fetch(job))


def test_ranks_join_their_cgroups_and_cannot_leave_them(site):
    if not os.access("/sys/fs/cgroup/memory", os.W_OK):
        pytest.skip("needs version 1 cgroups that it may write to")
    site.start_agent("a")
    line = """group=/sys/fs/cgroup/memory$(sed -n 's/.*:memory://p' /proc/self/cgroup)
        cat $group/memory.limit_in_bytes; [ -w $group/../cgroup.procs ] || echo $group"""
    limit, group = run(site, line, "--set", "resources.memory=100MiB").stdout.split()
    assert int(limit) == 100 << 20
    assert not Path(group).exists()


def test_a_python_behind_a_closed_folder_is_named_at_the_start_and_in_the_job(site, public):
    closed = public / "closed"
    (closed / "bin").mkdir(parents=True)
    closed.chmod(0o700)
    (closed / "bin/python").symlink_to(sys.executable)
    path = {"PATH": f"{closed}/bin:/usr/bin:/bin"}
    agent = site.start_agent("a", "--python", f"tune={closed}", env=path)
    reason = f"at {closed}/bin/python, because {closed} is closed to it"
    assert reason in agent.output()
    assert "--run-as self" in agent.output()
    assert reason in run(site, "true", "--set", "python_env=tune", code=1).stderr
    assert reason in run(site, "no-such-command", code=127).stderr
    assert reason not in run(site, "true").stderr


def test_an_agent_that_cannot_keep_jobs_apart_says_so_and_does_not_start(site, public):
    refused = site.run(*with_few_rights(site, site.folder / "a"), code=1).stderr
    assert "keeps them from the state folder" in refused
    assert "--run-as self" in refused

    setpriv, *_ = with_few_rights(site, public)
    flags = (BIN / "muster-agent", *site.agent_flags("a"))
    refused = site.run(setpriv, "--bounding-set", "-setuid", *flags, code=1).stderr
    assert "cannot become the account nobody" in refused

    (site.folder / "b").mkdir(mode=0o700)
    (site.folder / "b/notes").write_text("the operator's")
    assert "b/notes" in site.run("muster-agent", *site.agent_flags("b"), code=1).stderr
    assert (site.folder / "b").stat().st_mode & 0o777 == 0o700


def test_only_root_can_run_jobs_as_their_users(site, public):
    if not is_reachable(BIN / "muster-agent"):
        pytest.skip("needs an agent that other accounts can reach")
    shutil.copy(site.state / "join.yaml", public)
    for path in (public, public / "join.yaml"):
        os.chown(path, ALICE, ALICE)
    flags = ["--join", "join.yaml", "--state-dir", "agent", "--run-as", "user"]
    refused = site.run("muster-agent", *flags, code=2, cwd=public, user=ALICE)
    assert "--run-as user needs root" in refused.stderr


def test_a_python_that_users_can_change_does_not_run_as_root(site, public):
    (log := public / "log").touch()
    log.chmod(0o666)
    flags = []
    for name, uid, gid, mode in [
        ("all", 0, 0, 0o755),
        ("own", BOB, 0, 0o700),
        ("lab", 0, 77, 0o770),
    ]:
        (python := public / name / "bin/python").parent.mkdir(parents=True)
        ids = "grep -E '^(Uid|Groups|CapPrm):' /proc/self/status | cut -d: -f2"
        python.write_text(f"#!/bin/sh\necho {name} $({ids}) >> {log}\n")
        python.chmod(0o755)
        os.chown(public / name, uid, gid)
        (public / name).chmod(mode)
        flags += ["--python", f"{name}={python}"]
    site.start_agent("a", *flags)
    wait_until(lambda: log.read_text().count("\n") >= 3)
    ran = {name: rest for name, *rest in map(str.split, log.read_text().splitlines())}
    for name, uid in [("all", NOBODY), ("own", BOB), ("lab", NOBODY)]:
        assert (ran[name][:4], ran[name][-1]) == ([str(uid)] * 4, "0" * 16)
        assert "0" not in ran[name]


def test_a_join_file_or_a_state_folder_that_others_have_is_warned_of(site):
    assert "others can read" not in site.start_agent("a").output()
    (site.state / "join.yaml").chmod(0o644)
    assert "others can read" not in site.start_agent("closes").output()
    assert (site.state / "join.yaml").stat().st_mode & 0o777 == 0o640
    (site.state / "join.yaml").chmod(0o644)
    os.chown(site.state / "join.yaml", ALICE, ALICE)
    (site.folder / "b").mkdir()
    os.chown(site.folder / "b", ALICE, ALICE)
    warnings = site.start_agent("b").output()
    assert f"others can read {site.state}/join.yaml" in warnings
    assert f"others can change {site.folder}/b," in warnings


def test_a_jobs_buckets_are_reached_as_its_account(site, s3):
    agent = psutil.Process(site.start_agent("a").pid)
    site.alice()
    set_secrets(site, KEYS)
    callers = set()

    def note_caller(request):
        callers.update(child.uids() for child in agent.children() if child.name() == "muster-s3")

    with contextlib.closing(Bucket(s3)) as bucket:
        bucket.write({"data/small": b"small", "data/large": bytes(100_000)})
        bucket.interfere = note_caller
        flags = (
            *bucket.flags,
            "--input",
            f"{bucket.url}/data",
            "--outputs-to",
            f"{bucket.url}/out",
        )
        run(site, "! echo spoilt >> data/large && cat data/* > all", *flags)
        assert list(bucket.read("out/").values()) == [bytes(100_000) + b"small"]
    assert callers == {(ALICE, ALICE, ALICE)}
