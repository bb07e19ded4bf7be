"""What supervisors and operators rely on: draining, probes, credentials, joining and releases."""

import re
import shutil
import signal
import stat
import subprocess
from contextlib import closing

import pytest
import yaml
from harness import BIN, ROOT, Cluster, is_alive, kill, nodes_of, wait_until
from pseudo_terminal import Terminal
from replicas import Replicas

CHART = yaml.safe_load((ROOT / "deploy/helm/muster/Chart.yaml").read_text())
VERSION = CHART["appVersion"]
# Every rank must be signalled for any to save, as when a checkpoint is a collective.
SAVES_TOGETHER = """
if [ $MUSTER_ATTEMPT = 2 ]; then exec cat $MUSTER_CHECKPOINT_DIR/0 $MUSTER_CHECKPOINT_DIR/1; fi
trap 'touch {meeting}/$RANK' TERM
echo waiting
until [ -e {meeting}/0 ] && [ -e {meeting}/1 ]; do sleep 0.02; done
{before_saving}
echo saved by $RANK >$MUSTER_CHECKPOINT_DIR/$RANK
exit 7
"""


def await_status(file, words):
    wait_until(lambda: file.exists() and file.read_text() == f"{words}\n")


def test_a_signalled_agent_drains_and_its_replacement_takes_the_name(cluster):
    leaving = cluster.start_agent("a", "--drain-on-signal")
    cluster.start_agent("b")
    gate = cluster.gate()
    script = SAVES_TOGETHER.format(meeting=cluster.folder, before_saving=gate.wait)
    job = cluster.submit(script, "--nodes", 2)
    cluster.await_output(job, "waiting", 2)
    flags = ("--join", cluster.state / "join.yaml", "--state-dir", cluster.folder / "new")
    replacement = cluster.start_and_await(
        "holds the node name", "muster-agent", *flags, "--name", "a", "--await-name"
    )

    leaving.terminate()
    wait_until(lambda: cluster.nodes()["a"]["state"] == "draining")
    gate.open()
    assert leaving.wait() == 0
    status = cluster.finish(job)  # With `restarts` at 0.
    assert [attempt["outcome"] for attempt in status["attempts"]] == ["interrupted", "succeeded"]
    assert status["attempts"][0]["reason"] == "node a was shut down"
    assert sorted(nodes_of(status)) == ["a", "b"]
    assert "joined" in replacement.output()
    assert all(f"saved by {rank}" in cluster.logs(job) for rank in (0, 1))


def test_a_draining_agent_keeps_its_files_for_a_coordinator_that_is_away(cluster):
    leaving = cluster.start_agent("a", "--drain-on-signal")
    job = cluster.submit(
        "cat $MUSTER_CHECKPOINT_DIR/state && exit; "
        "trap 'echo kept >$MUSTER_CHECKPOINT_DIR/state; exit' TERM; "
        f"echo rank $$; {cluster.gate().wait}"
    )
    rank = re.search(r"rank (\d+)", cluster.await_output(job, "rank "))[1]
    kill(cluster.coordinator)
    wait_until(lambda: "no connection" in leaving.output())
    leaving.terminate()
    wait_until(lambda: not is_alive(rank))
    cluster.start_coordinator()
    assert leaving.wait() == 0
    cluster.start_agent("b")
    cluster.finish(job)
    assert "kept" in cluster.logs(job)


def test_a_second_signal_ends_a_drain(cluster):
    leaving = cluster.start_agent("a", "--drain-on-signal")
    job = cluster.submit(f"trap 'echo ignored' TERM; echo rank $$; {cluster.gate().wait}")
    rank = re.search(r"rank (\d+)", cluster.await_output(job, "rank "))[1]
    leaving.terminate()
    cluster.await_output(job, "ignored")
    leaving.send_signal(signal.SIGINT)
    assert leaving.wait() == 0
    assert not is_alive(rank)


def test_an_agents_status_file_stays_fresh_without_a_coordinator(cluster):
    file, gate = cluster.folder / "status", cluster.gate()
    cluster.start_agent("a", "--status-file", file)
    await_status(file, "idle connected")
    cluster.submit(gate.wait)
    await_status(file, "busy connected")
    kill(cluster.coordinator)
    await_status(file, "busy alone")
    file.unlink()
    await_status(file, "busy alone")
    gate.open()
    cluster.start_coordinator()
    await_status(file, "idle connected")


def test_an_agent_with_undelivered_files_is_busy_and_delivers_them_before_it_leaves(cluster):
    cluster.restart_coordinator("--node-timeout", "1s")
    file, gate = cluster.folder / "status", cluster.gate()
    cluster.start_agent("a")
    job = cluster.submit(f"echo $PPID; {gate.wait}; echo weights > model")
    supervisor = int(cluster.await_output(job, "\n"))
    kill(cluster.agents["a"])
    gate.open()
    wait_until(lambda: not is_alive(supervisor) and cluster.status(job)["state"] == "pending")
    cluster.muster("stop", job)
    kill(cluster.coordinator)
    # As an agent does when it hears that the attempt was given up.
    (folder := cluster.folder / "a/unsaved").mkdir(exist_ok=True)
    (attempt,) = (cluster.folder / "a/attempts" / job / ".muster").iterdir()
    attempt.parents[1].rename(folder / attempt.name)
    flags = ("--status-file", file, "--drain-on-signal")
    agent = cluster.start("muster-agent", *cluster.agent_flags("a"), *flags)
    await_status(file, "busy alone")
    agent.send_signal(signal.SIGTERM)
    wait_until(lambda: "draining" in agent.output())
    cluster.start_coordinator()
    assert agent.wait() == 0
    assert f"delivered the files of {attempt.name}" in agent.output()


def test_status_files_tell_a_standby_from_the_leader(tmp_path, postgres):
    with closing(Replicas(tmp_path, postgres.new_database())) as replicas:
        leader = replicas.add_coordinator("--status-file", tmp_path / "first")
        replicas.add_coordinator("--status-file", tmp_path / "second")
        await_status(tmp_path / "first", "leading")
        await_status(tmp_path / "second", "standby")
        leader.terminate()
        await_status(tmp_path / "second", "leading")


@pytest.fixture
def given(tmp_path):
    """Credentials, made as the docs say: by another coordinator."""
    (tmp_path / "maker").mkdir()
    with closing(Cluster(tmp_path / "maker")) as maker:
        maker.start_coordinator()
    return maker.state


def test_given_credentials_replace_the_coordinators_own(given, cluster):
    own = shutil.copy(cluster.state / "admin.yaml", cluster.folder / "own.yaml")
    cluster.restart_coordinator("--credentials", given)
    for role in ("admin", "join"):
        wanted = yaml.safe_load((given / f"{role}.yaml").read_text())
        assert cluster.connection(role) == {**wanted, "address": cluster.address}
    cluster.start_agent("a")
    cluster.finish(cluster.submit("true"))
    assert "--credentials" in cluster.muster("user", "rm", "join", code=2).stderr

    revoked = {**yaml.safe_load(own.read_text()), "ca": cluster.connection("admin")["ca"]}
    cluster.muster("jobs", "--config", cluster.write("revoked.yaml", revoked), code=4)


@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("join.yaml", lambda text, _: re.sub("token: .*", "token: short", text), "32 to 256 bytes"),
        ("join.yaml", lambda _, folder: (folder / "admin.yaml").read_text(), "different tokens"),
        ("authority.pem", lambda text, _: text[text.index("-----BEGIN CERT") :], "and its key"),
        ("authority.pem", lambda text, _: text[: text.index("-----BEGIN CERT")], "the `ca` of"),
    ],
)
def test_wrong_given_credentials_are_refused(given, machine, name, damage, complaint):
    (given / name).write_text(damage((given / name).read_text(), given))
    flags = ("--state-dir", "state", "--listen", "127.0.0.1:0", "--credentials", given)
    assert complaint in machine.run("muster-coordinator", *flags, code=2).stderr


@pytest.mark.blob_folder
def test_the_printed_line_joins_a_node_and_stays_out_of_logs(cluster):
    line = cluster.run("muster-coordinator", "join-command", "--state-dir", cluster.state).stdout
    secret = re.search(r"echo (\S+)", line)[1]
    log = cluster.coordinator.output()
    assert "join-command" in log
    assert secret not in log
    assert cluster.connection("join")["token"] not in log

    path = {"PATH": f"{BIN}:{cluster.env['PATH']}"}
    cluster.start_and_await("joined", "/bin/sh", "-c", f"{line.strip()} --state-dir own", env=path)
    assert (cluster.work / "own" / "identity.yaml").exists()
    cluster.finish(cluster.submit("true"))
    assert stat.S_IMODE((cluster.work / "muster-join.yaml").stat().st_mode) == 0o600

    kill(cluster.coordinator)
    flags = ("--state-dir", cluster.state, "--listen", cluster.address, *cluster.store_flags())
    with Terminal(cluster, *flags, program=BIN / "muster-coordinator") as terminal:
        terminal.expect(re.escape(line.strip()))


def release(folder, program, major=0, minor=0):
    """A copy of the program that takes itself for another release."""
    own_major, own_minor, _ = map(int, VERSION.split("."))
    version = f"{own_major + major}.{own_minor + minor}.7"
    content = (BIN / program).read_bytes()
    assert len(version) == len(VERSION)
    copy = folder / version / program
    if not copy.parent.exists():
        copy.parent.mkdir()
        for helper in ("muster-supervisor", "muster-survey"):
            (copy.parent / helper).symlink_to(BIN / helper)
    copy.write_bytes(content.replace(f"{VERSION}\0".encode(), f"{version}\0".encode()))
    copy.chmod(0o755)
    assert subprocess.check_output([copy, "--version"], text=True) == f"{program} {version}\n"
    return copy, version


def test_an_agent_one_release_ahead_works_and_further_ones_are_told(cluster):
    agent, version = release(cluster.folder, "muster-agent", minor=1)
    cluster.start_and_await("joined", agent, *cluster.agent_flags("a"))
    cluster.finish(cluster.submit("true"))
    assert cluster.nodes()["a"]["agent_version"] == version
    for ahead in ({"minor": 2}, {"major": 1}):
        agent, version = release(cluster.folder, "muster-agent", **ahead)
        said = cluster.run(agent, *cluster.agent_flags("b"), code=1).stderr
        assert f"this agent is Muster {version} and the coordinator {VERSION}" in said
        assert "upgrade the coordinator" in said
    assert list(cluster.nodes()) == ["a"]


@pytest.mark.blob_folder
def test_jobs_outlive_a_coordinator_that_is_too_new(one_node):
    gate = one_node.gate()
    job = one_node.submit(f"echo started; {gate.wait}")
    one_node.await_output(job, "started")
    flags = ("--state-dir", one_node.state, "--listen", one_node.address, *one_node.store_flags())
    kill(one_node.coordinator)
    too_new = one_node.start(release(one_node.folder, "muster-coordinator", minor=2)[0], *flags)
    wait_until(lambda: "upgrade the agent" in one_node.agents["a"].output())
    kill(too_new)
    one_node.start(release(one_node.folder, "muster-coordinator", minor=1)[0], *flags)
    wait_until(lambda: one_node.muster("nodes", code=None).stdout.count("ready") == 1)
    gate.open()
    assert len(one_node.finish(job)["attempts"]) == 1


@pytest.mark.parametrize(
    "program", ["muster", "muster-agent", "muster-coordinator", "muster-trainer"]
)
def test_programs_and_the_chart_have_one_version(machine, program):
    assert machine.run(program, "--version").stdout.split()[:2] == [program, CHART["version"]]
    assert CHART["version"] == VERSION
