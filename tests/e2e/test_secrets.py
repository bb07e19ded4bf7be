"""Secrets reach their owner's ranks, and nothing else."""

import base64
import contextlib
import hashlib
import json
import signal

import psutil
import pytest
from harness import is_alive, kill, wait_until
from pseudo_terminal import CTRL_C, Terminal

VALUE = "hf_Qx7vLm2pZr9sT4wY"
# A digest shows what the job was given, and is not masked.
DIGEST_OF_TOKEN = 'printf %s "$TOKEN" | sha256sum | cut -c-64'


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest() + "\n"


def store(cluster, value=VALUE, *flags, name="TOKEN", code=0):
    data = value.encode() if isinstance(value, str) else value
    piped = {"stdin": None, "input": data, "text": False}
    return cluster.muster("secret", "set", name, *flags, code=code, **piped).stderr.decode()


def run(cluster, line, *flags, **options):
    return cluster.muster("run", *flags, "--secret", "TOKEN", "--", "sh", "-c", line, **options)


def names(cluster, *flags):
    listed = cluster.muster("secret", "list", "-o", "json", *flags).stdout
    return [secret["name"] for secret in json.loads(listed)["secrets"]]


def files_holding(folder, text):
    found = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


def test_set_list_and_remove(one_node):
    store(one_node, "old value")
    store(one_node)
    store(one_node, name="OTHER")
    one_node.restart_coordinator()
    assert names(one_node) == ["OTHER", "TOKEN"]
    assert run(one_node, DIGEST_OF_TOKEN).stdout == digest(VALUE)
    one_node.muster("secret", "rm", "TOKEN")
    _, row = one_node.muster("secret", "list").stdout.splitlines()
    assert row.startswith("OTHER ")
    assert "TOKEN" in one_node.muster("secret", "rm", "TOKEN", code=1).stderr


def test_only_what_an_editor_adds_is_dropped(one_node):
    for given, kept in [
        (f"{VALUE}\r\n".encode("utf-8-sig"), VALUE),
        (f"{VALUE}\r\n".encode("utf-16"), VALUE),
        (" a 'key'\nof $two lines \n\n", " a 'key'\nof $two lines \n"),
        ("x" * 65536 + "\n", "x" * 65536),
    ]:
        store(one_node, given)
        assert run(one_node, DIGEST_OF_TOKEN).stdout == digest(kept)


def test_a_bad_value_or_name_is_refused(cluster):
    for value, complaint in [("\n", "empty"), ("a\0b", "NUL"), ("x" * 65537, "64 KiB")]:
        assert complaint in store(cluster, value, code=2)
    assert "Muster" in store(cluster, name="RANK", code=2)
    assert names(cluster) == []


def test_a_value_among_the_arguments_is_refused_and_not_repeated(cluster):
    for args in [
        ["secret", "set", "TOKEN", VALUE],
        ["secret", "set", f"TOKEN={VALUE}"],
        ["secret", "set", "TOKEN", "--", VALUE],
        ["secret", "set", "TOKEN", f"--value={VALUE}"],
        ["secret", "TOKEN", VALUE],
        ["run", "--secret", f"TOKEN={VALUE}", "--", "true"],
    ]:
        error = cluster.muster(*args, code=2).stderr
        assert "standard input" in error
        assert VALUE not in error
    assert names(cluster) == []


def test_a_terminal_does_not_show_the_value(one_node):
    for typed, code in [
        (CTRL_C, -signal.SIGINT),
        ("first line\nsecond line\n", 2),
        (f"{VALUE}\n", 0),
    ]:
        assert names(one_node) == []
        with Terminal(one_node, "secret", "set", "TOKEN") as terminal:
            terminal.expect("not shown")
            terminal.type(typed)
            assert terminal.finish() == code
            assert terminal.mode() == terminal.first_mode
        assert typed[:6] not in terminal.screen
    assert run(one_node, DIGEST_OF_TOKEN).stdout == digest(VALUE)


def test_flags_add_to_the_files_list_and_no_other_secret_is_given(one_node):
    for name in "ABCD":
        store(one_node, f"value of {name}", name=name)
    one_node.write("job.yaml", {"command": "echo $A,$B,$C,$D", "secrets": ["A"]})
    result = one_node.muster("run", "job.yaml", "--secret", "B", "--secret", "C")
    assert result.stdout == "***,***,***,\n"


def test_a_missing_one_fails_at_submit(one_node):
    for command in (["submit"], ["submit", "--request-id", "x"], ["plan"], ["run"]):
        error = one_node.muster(*command, "--secret", "TOKEN", "--", "true", code=2).stderr
        assert "muster secret set TOKEN" in error
    assert one_node.json("jobs")["jobs"] == []


def test_it_is_masked_however_it_is_printed(one_node):
    store(one_node)
    store(one_node, "-----BEGIN-----\nfirst line\nab\nlast line", name="KEY")
    # Each half is written, and read by the supervisor, on its own.
    script = """
import array, fcntl, os, termios
def write(text):
    os.write(1, text.encode())
    unread = array.array("i", [1])
    while unread[0]:
        fcntl.ioctl(1, termios.FIONREAD, unread)
token = os.environ["TOKEN"]
write("<" + token[:7])
write(token[7:] + ">\\n")
for letter in token + token + "\\n":
    write(letter)
write(os.environ["KEY"].splitlines()[1] + "\\n")
write("ends in " + token[:5])
"""
    flags = ("--secret", "TOKEN", "--secret", "KEY", "--", "python", "-c", script)
    lines = one_node.muster("run", *flags).stdout.splitlines()
    assert lines[0] == "<***>"
    assert set(lines[1]) == {"*"}
    assert lines[2:] == ["***", f"ends in {VALUE[:5]}"]


def test_it_is_in_no_answer_argument_or_stored_file(one_node):
    store(one_node)
    gate = one_node.gate()
    line = f'echo "is $TOKEN"; {gate.wait}; python -c "import os; exit(os.environ[\'TOKEN\'])"'
    job = one_node.submit(line, "--secret", "TOKEN")
    assert one_node.await_output(job, "\n") == "is ***\n"
    shown = one_node.muster("exec", job, "--", "sh", "-c", f"{DIGEST_OF_TOKEN}; echo $TOKEN >&2")
    assert (shown.stdout, shown.stderr) == (digest(VALUE), "***\n")
    with Terminal(one_node, "exec", job, "--", "printenv", "TOKEN") as terminal:
        assert (terminal.finish(), terminal.screen) == (0, "***\r\n")
    for process in one_node.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            assert VALUE not in " ".join(process.cmdline())
    assert files_holding(one_node.folder, VALUE) == []
    gate.open()
    one_node.finish(job, code=1)
    for args in (["status", job], ["why", job], ["jobs"], ["nodes"], ["secret", "list"]):
        assert VALUE not in one_node.muster(*args, "-o", "json").stdout
    assert one_node.logs(job) == "is ***\n***\n"
    for form in (VALUE, base64.b64encode(VALUE.encode()).decode(), VALUE.encode().hex()):
        assert files_holding(one_node.folder, form) == []


def test_it_is_masked_in_what_a_job_reports(one_node):
    store(one_node)
    events = r'{"warning": "bad %s"}\n{"hint": "try %s"}\n{"step": 1, "%s": 1}\n'
    line = f"printf '{events}' $TOKEN $TOKEN $TOKEN >> $MUSTER_EVENTS; exit 1"
    said = run(one_node, line, "--name", "job", code=1).stderr
    assert "bad ***" in said
    for text in (said, *(str(one_node.json(command, "job")) for command in ("status", "metrics"))):
        assert VALUE not in text
    assert files_holding(one_node.state, VALUE) == []


def test_events_are_masked_after_the_agent_restarts_and_numbers_stay(one_node):
    store(one_node, "12345")
    gate = one_node.gate()
    events = r'{"warning": "pin %s", "step": %s, "loss": 2}\n'
    line = f"echo ready; {gate.wait}; printf '{events}' $TOKEN $TOKEN >> $MUSTER_EVENTS"
    job = one_node.submit(line, "--secret", "TOKEN")
    one_node.await_output(job, "ready")
    kill(one_node.agents["a"])
    one_node.start_agent("a")
    gate.open()
    assert "pin ***" in str(one_node.finish(job))
    assert one_node.muster("metrics", job, "--csv").stdout.split()[1:] == ["1,12345,2"]
    assert files_holding(one_node.state, "pin 12345") == []


def start_telling(cluster):
    """A job that puts its secret into all that it can report, once the gate opens."""
    events = r'{"warning": "bad %s"}\n{"hint": "try %s"}\n{"step": 1, "loss": 2, "%s": 1}\n'
    line = f"""echo $PPID; {cluster.gate().wait}; ln -s / link-$TOKEN
        printf '{events}' $TOKEN $TOKEN $TOKEN >> $MUSTER_EVENTS
        printf 'Error: %.5s\\033[1m%s\\n' $TOKEN ${{TOKEN#?????}}; exit 1"""
    store(cluster)
    job = cluster.submit(line, "--secret", "TOKEN")
    return job, int(cluster.await_output(job, "\n"))


def check_that_nothing_shows(cluster, job):
    ended = cluster.finish(job, code=1)
    assert cluster.muster("metrics", job, "--csv").stdout.count("loss") == 1
    assert VALUE not in str(ended)
    assert files_holding(cluster.state, VALUE) == []
    return ended["attempts"][0]["warnings"]


@pytest.mark.parametrize("meanwhile", ["nothing", "the job ends", "the coordinator is away"])
def test_an_old_value_stays_masked_after_the_agent_restarts(one_node, meanwhile):
    job, supervisor = start_telling(one_node)
    if meanwhile == "nothing":
        one_node.muster("secret", "rm", "TOKEN")
    else:
        store(one_node, "a new value")
    kill(one_node.agents["a"])
    assert files_holding(one_node.folder, VALUE) == []
    if meanwhile != "nothing":
        one_node.gate().open()
        wait_until(lambda: not is_alive(supervisor))
    if meanwhile == "the coordinator is away":
        kill(one_node.coordinator)
        one_node.start_and_await("no connection", "muster-agent", *one_node.agent_flags("a"))
        one_node.start_coordinator()
    else:
        one_node.start_agent("a")
    one_node.gate().open()
    assert "on a, bad ***" in check_that_nothing_shows(one_node, job)
    wait_until(lambda: not any((one_node.folder / "a").glob("*/j-*")))


def test_a_folder_that_is_kept_as_unsaved_holds_no_secret_in_its_events(one_node):
    job, supervisor = start_telling(one_node)
    kill(one_node.agents["a"])
    one_node.gate().open()
    wait_until(lambda: not is_alive(supervisor))
    one_node.muster("stop", job, "--no-save")
    one_node.start_agent("a")
    wait_until(lambda: not any((one_node.folder / "a/attempts").glob("j-*")))
    assert files_holding(one_node.folder / "a/unsaved", f"bad {VALUE}") == []


@pytest.mark.parametrize("has_ended", [False, True])
def test_an_old_value_stays_masked_if_the_record_lacks_it(one_node, has_ended):
    """As in a record of release 0.1.0."""
    job, supervisor = start_telling(one_node)
    store(one_node, "a new value")
    kill(one_node.agents["a"])
    (record,) = (one_node.folder / "a/attempts").rglob("launch.pb")
    data = record.read_bytes()
    # The sealed value is the last field, number 7, and has a length of one byte.
    start = next(i for i in range(len(data) - 99, len(data) - 20) if is_last_field(data[i:], 7))
    record.write_bytes(data[:start])
    if has_ended:
        one_node.gate().open()
        wait_until(lambda: not is_alive(supervisor))
    one_node.start_agent("a")
    one_node.gate().open()
    assert ("on a, ***" if has_ended else "on a, bad ***") in check_that_nothing_shows(
        one_node, job
    )


def is_last_field(data, number):
    return data[0] == number << 3 | 2 and data[1] == len(data) - 2


def test_it_is_masked_in_a_checkpoints_path(one_node):
    store(one_node)
    line = """touch $MUSTER_CHECKPOINT_DIR/at-$TOKEN
        printf '{"checkpoint": "at-%s"}\\n' $TOKEN >> $MUSTER_EVENTS"""
    ended = one_node.finish(one_node.submit(line, "--secret", "TOKEN"))
    assert ended["checkpoint"] == "at-***"
    assert VALUE not in str(ended)


def test_json_escapes_do_not_hide_it_from_the_mask(one_node):
    store(one_node, 'pass"wörd')
    script = "import json, os; print(json.dumps({'step': 1, os.environ['TOKEN']: 1}))"
    run(one_node, f'python -c "{script}" >> $MUSTER_EVENTS', "--name", "job")
    assert one_node.muster("metrics", "job", "--csv").stdout.split()[0].endswith(",***")


def test_another_user_cannot_reach_it(one_node):
    store(one_node)
    job = one_node.submit(f"echo ready; {one_node.gate().wait}", "--secret", "TOKEN")
    one_node.await_output(job, "ready")
    as_bob = one_node.add_user("bob", "admin")

    assert names(one_node, *as_bob) == []
    one_node.muster("secret", "rm", "TOKEN", *as_bob, code=1)
    run(one_node, "true", *as_bob, code=2)
    one_node.muster("resubmit", job, *as_bob, code=2)
    entered = one_node.muster("exec", job, *as_bob, "--", "sh", "-c", DIGEST_OF_TOKEN, code=None)
    assert (entered.returncode, entered.stdout) == (4, "")
    one_node.gate().open()
    store(one_node, "bob's own", *as_bob)
    assert run(one_node, DIGEST_OF_TOKEN, *as_bob).stdout == digest("bob's own")
    assert run(one_node, DIGEST_OF_TOKEN).stdout == digest(VALUE)


def test_the_agents_token_and_environment_stay_with_it(cluster):
    private = {"AWS_SECRET_ACCESS_KEY": VALUE, "MUSTER_AGENT_LABEL": f"note={VALUE}"}
    cluster.start_agent("a", env=private)
    job = cluster.submit(f"env; echo ready; {cluster.gate().wait}")
    seen = cluster.await_output(job, "ready") + cluster.muster("exec", job, "--", "env").stdout
    assert seen.count(f"MUSTER_JOB_ID={job}") == 2
    tokens = [cluster.connection(role)["token"] for role in ("admin", "join")]
    for text in (VALUE, "MUSTER_CONFIG", "MUSTER_AGENT_", *tokens):
        assert text not in seen


@pytest.mark.parametrize("value", [VALUE, None])
def test_a_private_run_takes_it_from_the_callers_variable(machine, value):
    line = f"echo $TOKEN; {DIGEST_OF_TOKEN}"
    result = run(machine, line, env={"TOKEN": value}, code=0 if value else 2)
    assert result.stdout == ("***\n" + digest(VALUE) if value else "")
    assert value or "variable" in result.stderr
