"""`python -m muster`, beside the program that it stands in for."""

import functools
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest
from harness import ROOT, TIMEOUT, wait_until

PATH = {"PYTHONPATH": ROOT / "sdk" / "python" / "src"}


def module(machine, *words, env=None, **options):
    return machine.run(
        sys.executable, "-m", "muster", *words, env={**PATH, **(env or {})}, **options
    )


def start_module(machine, *words, stdin=subprocess.DEVNULL, **streams):
    """In a session of its own, whose terminal is `stdin` if that is one."""
    session = ["setsid"] if stdin == subprocess.DEVNULL else ["setsid", "--ctty"]
    command = [*session, sys.executable, "-m", "muster", *words]
    env = machine.environment(PATH)
    process = subprocess.Popen(command, env=env, cwd=machine.work, stdin=stdin, **streams)
    machine.started.append(process)
    return process


def test_run_logs_and_fetch(one_node):
    one_node.write("sent", "here")
    one_node.write("job.yaml", "command: echo $(cat sent) $A $B | tee made; exit 5\nname: x\n")
    flags = ["--name", "both", "--env", "A=a=1", "--set", "env.B='#b'", "--procs=1"]
    ran = module(one_node, "run", *flags, "job.yaml", code=5)
    assert ran.stdout == "here a=1 #b\n"
    assert re.search(r"\(both\) runs in .* on a\n.*failed after .* code 5", ran.stderr, re.DOTALL)

    for words in (["both"], ["-f", "--rank", "0", "both"], ["both", "-o", "json"]):
        assert module(one_node, "logs", *words).stdout == one_node.muster("logs", *words).stdout
    module(one_node, "fetch", "both", "--to", "got")
    assert (one_node.work / "got" / "made").read_text() == ran.stdout


def said_by_both(cluster, *words, code=0):
    """Returns stdout and stderr, which may differ only in the program, ids, codes and times."""

    def said(result):
        text = f"{result.stdout}\0{result.stderr}".replace("python -m muster", "muster")
        text = re.sub(r"\b[js]-[0-9a-f]+|code=\S+", "ID", text)
        return re.sub(r"\b\d+(m\d+)?s\b( ago)? *", "TIME ", text).split("\0")

    env = {"TZ": "Asia/Kolkata" if os.path.exists("/usr/share/zoneinfo/Asia/Kolkata") else "UTC"}
    programs = said(cluster.muster(*words, code=code, env=env))
    assert said(module(cluster, *words, code=code, env=env)) == programs, words
    return programs


def test_both_print_the_same_for_the_same_cluster(one_node):
    events = """echo '{"step": 5, "total_steps": 9, "loss": 2, "lr": 1e-5}' >> $MUSTER_EVENTS"""
    failed = one_node.submit(f"{events}; echo é\u202e; exit 3", "--name", "x", "--set", "tags.a=é")
    one_node.finish(failed, 3)
    one_node.write("job.yaml", "name: grid\ncommand: exit $N\nsweep: {N: [0, 3]}")
    one_node.muster("run", "job.yaml", code=3)
    later = ("submit", "--name", "later", "--gpus", 1, "--wait-for-hardware", "--", "true")
    assert "the job is waiting" in said_by_both(one_node, *later)[1]

    for expected, *words in [
        ("later", "jobs"),
        ("later", "jobs", "--limit", 1),
        ("failed", "jobs", "--state", "FAILED,stopped", "--tag", "a=é", "--queue", "default"),
        ("grid-2", "jobs", "--sweep", "grid", "--user", "admin"),
        ("root cause", "status", "x"),
        ("grid-1", "status", "grid"),
        ("later", "why", "later"),
    ]:
        assert expected in said_by_both(one_node, *words)[0]
        assert said_by_both(one_node, *words, "-o", "json")[0].startswith("{\n")
    assert "is a sweep" in said_by_both(one_node, "why", "grid", code=2)[1]
    assert "failed" in said_by_both(one_node, "stop", "x", "--no-wait")[1]
    assert "grid-2" in said_by_both(one_node, "stop", "grid")[0]


def test_both_show_a_time_as_the_clock_stood_then(one_node, tmp_path):
    job = one_node.submit("true")
    submitted = datetime.fromisoformat(one_node.status(job)["submit_time"][:19] + "Z")
    change = int(submitted.timestamp()) + 1
    # A zone file in which the clocks go from UTC+1 to UTC+2 just after that.
    header = struct.pack(">4s16x6I", b"TZif", 0, 0, 0, 1, 2, 8)
    periods = struct.pack(">iBiBBiBB8s", change, 1, 3600, 0, 0, 7200, 1, 4, b"OLD\0NEW\0")
    (tmp_path / "zone").write_bytes(header + periods)
    wait_until(lambda: time.time() > change)
    for run in (one_node.muster, functools.partial(module, one_node)):
        status = run("status", job, env={"TZ": str(tmp_path / "zone")}).stdout
        assert f"{submitted + timedelta(hours=1):%F %T} OLD\n" in status


def test_both_refuse_to_stop_a_name_that_two_jobs_have(one_node):
    for _ in range(2):
        one_node.submit("true", "--name", "twin", "--gpus", 1, "--wait-for-hardware")
    assert "twin" in said_by_both(one_node, "stop", "twin", code=1)[1]


def test_submit_stop_and_dashboard(one_node):
    one_node.restart_coordinator("--http", "127.0.0.1:0")
    words = ("submit", "--request-id", "once", "--", "sh", "-c", one_node.gate().wait)
    job = module(one_node, *words).stdout.strip()
    assert one_node.muster(*words).stdout.strip() == job
    assert "forward its port" in said_by_both(one_node, "dashboard")[1]
    link = said_by_both(one_node, "dashboard", job, "--url", "https://localhost:8443/")[0]
    assert link == "https://localhost:8443/#/jobs/ID?ID\n"
    assert ") stopped" in module(one_node, "stop", job, "--no-save").stderr
    assert one_node.status(job)["state"] == "stopped"


def test_both_pass_a_variable_along_unchanged(one_node):
    env = {"MINE": "a=$HOME ${PATH} $$ $", "EMPTY": ""}
    words = ("run", "--env", "MINE", "--env", "EMPTY", "--", "printenv", "MINE", "EMPTY")
    for run in (one_node.muster, functools.partial(module, one_node)):
        assert run(*words, env=env).stdout == env["MINE"] + "\n\n"
        assert "MINE, which is not set here; export it" in run(*words, code=2).stderr


def test_several_ranks_bars_read_as_in_the_program(one_node):
    bars = r"a\n\n1%%\r2%%\n\rinner\033[A\r3%%\n\r     \033[A\r4%%\nb\r\n\377"
    job = one_node.submit(f"printf '{bars}'", "--procs", 2)
    one_node.finish(job)
    shown = module(one_node, "logs", job, text=False).stdout
    assert shown == one_node.muster("logs", job, text=False).stdout
    assert re.findall(rb"\[1] (.*)", shown) == [b"a", b"", b"2%", b"4%", b"b", b"\xff"]


def test_it_has_the_programs_flags(machine):
    for command in ("run", "submit", "jobs", "status", "why", "logs", "stop", "fetch", "dashboard"):
        helps = (machine.muster(command, "--help"), module(machine, command, "--help"))
        programs, modules = (set(re.findall(r"(?<=\s)--[a-z-]+", text.stdout)) for text in helps)
        # Only the program makes private runs.
        assert programs - {"--resume"} == modules


def test_it_has_the_programs_exit_codes(one_node):
    for code, *words in [
        (1, "fetch", "nothing"),
        (1, "status", "nothing"),
        (1, "why", "nothing"),
        (1, "stop", "nothing"),
        (2, "jobs", "--state", "runing"),
        (2, "jobs", "--tag", "team"),
        (2, "status"),
        (2, "dashboard", "--url", "localhost"),
        (2, "submit", "--after", "nothing", "--", "true"),
        (3, "submit", "--gpus", "1", "--", "true"),
        (2, "run", "python", "train.py"),
        (2, "run", "--secret", "MISSING", "--", "true"),
        (2, "run", "--gpus", "many", "--", "true"),
        (3, "run", "--gpus", "1", "--", "true"),
        (4, "--config", one_node.state / "join.yaml", "logs", "x"),
    ]:
        one_node.muster(*words, code=code)
        assert module(one_node, *words, code=code).stderr.startswith("error: ")
    unset = {"MUSTER_CONFIG": None}
    assert "no cluster" in module(one_node, "run", "--", "true", env=unset, code=4).stderr


def test_signals_stop_kill_and_detach(one_node):
    def start():
        line = f"trap 'echo saving' TERM; echo up; {one_node.gate().wait}"
        run = ["run", "--name", "x", "--set", f"command={line}"]
        process = start_module(one_node, *run, stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"up\n"
        return process

    process = start()
    process.send_signal(signal.SIGTERM)
    assert b"saving\n" in process.stdout
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == one_node.status("x")["exit_code"] != 0
    assert one_node.status("x")["state"] == "stopped"

    process = start()
    process.send_signal(signal.SIGHUP)
    assert process.wait(TIMEOUT) == 0
    assert one_node.status("x")["state"] == "running"


def test_ctrl_c_on_a_terminal_asks(one_node):
    ours, theirs = pty.openpty()
    events = """echo '{"step": 5, "total_steps": 10, "loss": 2}' >> $MUSTER_EVENTS"""
    run = ["run", "--name", "x", "--", "sh", "-c", f"{events}; {one_node.gate().wait}"]
    process = start_module(one_node, *run, stdin=theirs, stdout=theirs, stderr=theirs)

    def read_until(text):
        shown = b""
        while text not in shown:
            assert select.select([ours], [], [], TIMEOUT)[0], shown
            shown += os.read(ours, 4096)

    read_until(b" 50%  step 5/10  loss 2.000")
    os.write(ours, b"\x03")
    read_until(b"[d] detach")
    os.write(ours, b"s\n")
    read_until(b"(x) stopped")
    assert process.wait(TIMEOUT) != 0
    os.close(ours)
    os.close(theirs)


def test_a_sweep_is_followed_and_fetched_whole(one_node):
    one_node.write("job.yaml", "name: grid\ncommand: echo $N | tee n; exit $N\nsweep: {N: [0, 3]}")
    ran = module(one_node, "run", "job.yaml", code=3)
    assert "(grid-1) succeeded" in ran.stderr
    assert re.search(r"grid-2 +3 +failed ", ran.stdout)
    assert "grid-1" in module(one_node, "logs", "grid", code=2).stderr
    module(one_node, "fetch", "grid", "--to", "all")
    assert [(one_node.work / f"all/grid-{n}/n").read_text() for n in (1, 2)] == ["0\n", "3\n"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_fails_the_run(one_node):
    line = f"{sys.executable} -m muster run -- echo lost > /dev/full"
    assert "output is missing" in one_node.run("/bin/sh", "-c", line, env=PATH, code=1).stderr
