"""The `muster` command, away from a terminal."""

import re
import signal
from datetime import datetime, timedelta

import pytest
import yaml
from harness import ROOT, TIMEOUT, kill, wait_until

COMMANDS = [
    "up",
    "run",
    "submit",
    "plan",
    "resubmit",
    "jobs",
    "status",
    "why",
    "logs",
    "metrics",
    "exec",
    "wait",
    "stop",
    "fetch",
    "rm",
    "nodes",
    "top",
    "drain",
    "undrain",
    "queues",
    "usage",
    "history",
    "reload",
    "doctor",
    "secret",
    "completion",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(machine, command):
    assert re.search(rf"Example:\n.*muster {command} ", machine.muster(command, "--help").stdout)
    assert f"\n  {command} " in machine.muster("--help").stdout


def test_a_torchrun_script_needs_no_cluster(machine):
    result = machine.muster(
        "run", "--procs", 2, "--", "python", "ddp.py", cwd=ROOT / "examples/ddp"
    )
    assert result.stdout.count("of 2 on cpu learnt [1.0, 2.0, 3.0, 4.0]") == 2
    assert "private" in result.stderr
    assert machine.processes() == []
    assert not list((machine.folder / "tmp").glob("muster-*"))


def test_a_private_run_works_in_place_with_the_callers_environment(machine):
    line = "echo $MINE > here; echo out; exit 6"
    result = machine.muster("run", "--", "sh", "-c", line, env={"MINE": "yes"}, code=6)
    assert result.stdout == "out\n"
    assert [(path.name, path.read_text()) for path in machine.work.iterdir()] == [("here", "yes\n")]


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_ending_a_private_run_leaves_no_process(machine, end):
    line = "trap 'touch saved; exit' TERM; echo ready; sleep 1000 & wait"
    run = machine.start_and_await("ready\n", "muster", "run", "--", "sh", "-c", line)
    run.send_signal(end)
    assert run.wait(TIMEOUT) != 0
    wait_until(lambda: not machine.processes())
    assert (machine.work / "saved").exists()


def test_a_job_goes_by_its_id_or_its_newest_name(one_node):
    old, new = (one_node.submit(f"echo {word}", "--name", "twin") for word in ("old", "new"))
    assert re.fullmatch(r"j-[0-9a-f]+", new)
    one_node.finish(old)
    assert one_node.finish("twin")["id"] == new
    assert (one_node.logs(old), one_node.logs("twin")) == ("old\n", "new\n")
    assert "nobody" in one_node.muster("status", "nobody", code=1).stderr


def test_flags_override_the_file(one_node):
    file = one_node.write("job.yaml", "name: a\ncommand: echo $X $Y\nenv: {X: file, Y: file}\n")
    flags = ("--name", "007", "--env", "Y=[not: yaml", "--set", "tags.team=nlp")
    assert one_node.muster("run", file, *flags).stdout == "file [not: yaml\n"
    assert one_node.status("007")["spec"]["tags"] == {"team": "nlp"}


def test_tables_line_up_and_have_no_colour_in_a_pipe(fleet):
    fleet.finish(fleet.submit("true", "--name", "a-rather-long-name", "--gpus", 2))
    fleet.finish(fleet.submit("printf '\033[2J'; exit 1", "--name", "b"), code=1)
    for command, states in (("jobs", ["failed", "succeeded"]), ("nodes", ["ready", "ready"])):
        heading, *rows = fleet.muster(command).stdout.splitlines()
        assert [row[heading.index("STATE") :].split()[0] for row in rows] == states
    for args in (["jobs"], ["nodes"], ["status", "b"], ["why", "b"]):
        assert "\033" not in fleet.muster(*args).stdout


def test_run_gives_each_warning_once_while_the_job_runs(one_node):
    gate = one_node.gate()
    events = r"""{"warning": "slow \u001b[2J"}""", """{"precision": "fp16"}"""
    report = "printf '%s\\n' '{0}' '{1}' '{0}' >> $MUSTER_EVENTS".format(*events)
    flags = ("--name", "job", "--precision", "fp32", "--", "sh", "-c", f"{report}; {gate.wait}")
    run = one_node.start_and_await("slow", "muster", "run", *flags)
    wait_until(
        lambda: "fp32 assigned, but fp16 observed" in one_node.muster("status", "job").stdout
    )
    gate.open()
    assert run.wait(TIMEOUT) == 0
    assert run.output().count("slow") == 1
    assert "\033" not in run.output()


def test_run_says_what_the_nodes_are_preparing(one_node):
    gate = one_node.gate()
    flags = ("--set", f"setup='{gate.wait}'", "--", "true")
    run = one_node.start_and_await("setup", "muster", "run", *flags)
    assert re.search(r"muster: a is .*setup", run.output())
    gate.open()
    assert run.wait(TIMEOUT) == 0


def test_wait_can_time_out(one_node):
    job = one_node.submit(one_node.gate().wait)
    assert "still running" in one_node.muster("wait", job, "--timeout", "50ms", code=1).stderr
    assert one_node.status(job)["state"] == "running"


@pytest.mark.parametrize(
    ("text", "complaints"),
    [
        ("command: x\nresources:\n  gpu: 2\n", ["job.yaml, line 3", "`gpus`"]),
        ("command: x\n\nprecision: [bf61]\n", ["line 3", "`bf16`"]),
        ("command: x\nresources: {gpus: two}\n", ["line 2", "resources.gpus"]),
        ("command: x\ngpus: 2\n", ["line 2", "`resources.gpus`"]),
        ('"a","b"', ["job.yaml, line 1"]),
        ("command: [x\n", ["job.yaml, line"]),
        ("name: x\n", ["`command`"]),
        ("trainer:\n  data: x\n  steps: 0\n", ["line 3", "trainer.steps"]),
        ("command: x\ntime_limit: soon\n", ["line 2", "24:00:00", "may also be `never`"]),
        ("command: x\nworkdir: missing\n", ["not a folder"]),
        pytest.param("#" * 300_000, ["256 KiB"], id="huge"),
    ],
)
def test_a_bad_job_file(cluster, text, complaints):
    cluster.write("job.yaml", text)
    error = cluster.muster("submit", "job.yaml", code=2).stderr
    assert all(complaint in error for complaint in complaints), error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_like_clean_ones(one_node, encoding):
    text = "Name: win\n\nCommand: |\n  echo é\n  echo two\nPrecision: [FP32]\n"
    (one_node.work / "job.yaml").write_text(text, encoding=encoding, newline="\r\n")
    config = one_node.folder / "config.yaml"
    config.write_text(
        (one_node.state / "admin.yaml").read_text(), encoding=encoding, newline="\r\n"
    )
    assert one_node.muster("run", "job.yaml", "--config", config).stdout == "é\ntwo\n"


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["stauts"], "`status`"),
        (["run"], "after `--`"),
        (["run", "python", "train.py"], "after `--`"),
        (["run", "--gpus", "-1", "--", "x"], "--gpus"),
        (["run", "--env", "=X", "--", "x"], "KEY=VALUE"),
        (["run", "--env", "X", "--", "x"], "X, which is not set here; export it"),
        (["run", "--env", "A B", "--", "x"], "a variable's NAME"),
        (["run", "--queue", "my team", "--", "x"], "--queue: `queue` must be a queue's name"),
        (["usage", "--by", "team"], "user, queue, model or precision"),
        (["usage", "--since", "7"], "such as 7d"),
        (["usage", "--since", "1d", "--until", "2d"], "before --until"),
        (["history"], "--to"),
        (["run", "--config", "missing.yaml", "--", "x"], "missing.yaml"),
        (["jobs", "--", "x"], "nothing after"),
        (["jobs", "-o", "csv"], "json or text"),
        (["completion", "csh"], "bash, zsh or fish"),
        (["jobs", "--state", "asleep"], "pending"),
        (["wait", "x", "--timeout", "soon"], "90s"),
    ],
)
def test_bad_usage(cluster, args, complaint):
    assert complaint in cluster.muster(*args, code=2).stderr


def test_exit_code_4_when_shut_out(cluster):
    stranger = cluster.write("config.yaml", {**cluster.connection("admin"), "token": "wrong"})
    assert "token" in cluster.muster("jobs", "--config", stranger, code=4).stderr
    cluster.muster("--config", cluster.state / "join.yaml", "jobs", code=4)
    assert "muster up" in cluster.muster("jobs", env={"MUSTER_CONFIG": None}, code=4).stderr
    flags = ("--join", stranger, "--state-dir", cluster.folder / "a")
    assert "join token" in cluster.run("muster-agent", *flags, code=4).stderr
    kill(cluster.coordinator)
    assert cluster.address in cluster.muster("jobs", code=4).stderr


def test_the_config_in_the_home_folder(one_node):
    usual = one_node.folder / "home/.config/muster/config.yaml"
    usual.parent.mkdir(parents=True)
    usual.write_text(yaml.safe_dump(one_node.connection("admin")))
    result = one_node.muster("run", "--", "printenv", "MUSTER_NODE", env={"MUSTER_CONFIG": None})
    assert result.stdout == "a\n"


def test_daemon_settings_come_from_flags_then_variables_then_a_file(cluster):
    settings = {"join": str(cluster.state / "join.yaml"), "name": "file", "label": ["from=file"]}
    file = cluster.write("agent.yaml", {**settings, "state_dir": str(cluster.folder / "a")})
    variables = {"MUSTER_AGENT_NAME": "variable", "MUSTER_AGENT_LABEL": "from=variable"}
    cluster.start_and_await(
        "joined", "muster-agent", "--config", file, "--name", "flag", env=variables
    )
    assert cluster.nodes()["flag"]["labels"] == {"from": "variable"}


def test_times_are_in_the_callers_zone(one_node):
    job = one_node.submit("true")
    utc = datetime.fromisoformat(one_node.status(job)["submit_time"][:19])
    status = one_node.muster("status", job, env={"TZ": "Asia/Kolkata"}).stdout
    assert f"{utc + timedelta(hours=5, minutes=30)} IST\n" in status
