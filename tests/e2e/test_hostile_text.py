"""No text from a user, a job or a node steers a reader's terminal."""

import json
import logging
import re
import sys

import muster
import pytest
from harness import wait_until
from pseudo_terminal import Terminal
from sdk_client import connect

client = pytest.fixture(connect)

STEERING = [*map(chr, [*range(0x80, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)])]
HOSTILE = "a\x9b2J\x85\u202e\u2066\u2028z"
SHOWN = r"a\xc2\x9b2J\xc2\x85\u202e\u2066\u2028z"
# Hebrew with a mark, Persian with a non-joiner, and emoji with joiners.
HARMLESS = "\u05e9\u05dc\u05d5\u05dd\u200f \u0645\u06cc\u200c\u0631 \U0001f469\u200d\U0001f52c"

SCRIPT = f"""
import json, os, sys
text = {HOSTILE + HARMLESS!a}
open(os.environ["MUSTER_OUTPUT_DIR"] + "/" + text, "w").close()
with open(os.environ["MUSTER_EVENTS"], "a") as events:
    print(json.dumps({{"step": 1, text: 2}}), file=events)
sys.stdout.buffer.write(b"\\033[31mraw \\x9b2J\\033[0m " + {"".join(STEERING)!a}.encode() + b"\\n")
sys.stdout.flush()
raise ValueError(text)
"""


def check_is_safe(received):
    text = received if isinstance(received, str) else received.decode()  # Fails on a raw 0x9B.
    assert not set(STEERING) & set(text), text
    assert not re.search("\033(?!\\[[0-9;?]*[mKAJlh])|\033\\[2J", text), text
    return text


def on_terminal(cluster, *words, **options):
    with Terminal(cluster, *words, size=(24, 200), **options) as terminal:
        terminal.finish()
        return check_is_safe(terminal.received)


@pytest.fixture
def failed(one_node):
    """A job that has put the text wherever a job can."""
    one_node.write("script.py", SCRIPT)
    one_node.write(f"{HOSTILE}.pem", "-----BEGIN PRIVATE KEY-----\n")
    command = ["python", "script.py", HOSTILE]
    job = {"name": "x", "command": command, "env": {"A": HOSTILE}, "outputs": [HOSTILE]}
    job |= {"restarts": 0, "tags": {"language": HARMLESS}}
    one_node.write("job.yaml", json.dumps(job, ensure_ascii=False))
    shown = on_terminal(one_node, "run", "job.yaml")
    assert SHOWN + HARMLESS in shown
    assert "\033[31mraw \\x9b2J\033[0m" in shown
    return one_node


def test_no_command_lets_it_through(failed):
    for words in ("status x", "jobs", "why x", "logs x", "metrics x", "audit", "nodes", "usage"):
        on_terminal(failed, *words.split())
        on_terminal(failed, *words.split(), "-o", "json")
        on_terminal(failed, *words.split(), "-o", "csv")
    for words in ("status", "stop", "drain", "user rm", "secret rm", "plan", "jobs --user"):
        on_terminal(failed, *words.split(), HOSTILE)
    for field in ("name", "queue", "tags.a", "mounts", "checkpoint_dir", "resources.labels.a"):
        on_terminal(failed, "plan", "--set", f"{field}={json.dumps(HOSTILE)}", "--", "true")
    failed.write(f"taken/{HOSTILE}{HARMLESS}", "mine")
    assert SHOWN in on_terminal(failed, "fetch", "x", "--to", "taken")

    assert HARMLESS in on_terminal(failed, "status", "x")
    as_json = check_is_safe(failed.muster("status", "x", "-o", "json").stdout)
    assert json.loads(as_json)["spec"]["command"]["args"][-1] == HOSTILE
    assert b"raw \x9b2J" in failed.muster("logs", "x", text=False).stdout  # A pipe gets the bytes.
    for daemon in (failed.coordinator, failed.agents["a"]):
        check_is_safe(daemon.output())


def test_the_python_sdk_does_not_either(failed, client, caplog):
    python = {"program": sys.executable}
    assert SHOWN + HARMLESS in on_terminal(failed, "-m", "muster", "logs", "x", **python)
    assert SHOWN + HARMLESS in on_terminal(failed, "-m", "muster", "run", "job.yaml", **python)
    with pytest.raises(muster.JobFailed) as raised:
        client.job("x").wait(check=True)
    assert SHOWN + HARMLESS in check_is_safe(str(raised.value))
    assert str(muster.NotFound(f"{HOSTILE}\n")) == f"{SHOWN}\n"
    logging.getLogger("muster").warning("%s", HOSTILE)
    assert caplog.messages[-1] == SHOWN


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_nor_does_a_daemons_own_log(machine, log_format):
    flags = ("--state-dir", machine.folder / HOSTILE, "--listen", "127.0.0.1:0", "--http", "off")
    daemon = machine.start("muster-coordinator", *flags, "--log-format", log_format)
    wait_until(lambda: "join.yaml" in daemon.output())
    log = check_is_safe(daemon.output())
    assert (SHOWN if log_format == "text" else json.dumps(HOSTILE)[1:-1]) in log
