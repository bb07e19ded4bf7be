"""Shell completion, by pressing Tab in real shells."""

import re
import shutil
import socket

import pytest
from harness import BIN
from pseudo_terminal import Terminal

SHELLS = {
    "bash": (["--norc"], "source <(muster completion bash)"),
    "zsh": (["-f"], "autoload compinit; compinit -u -D; source <(muster completion zsh)"),
    "fish": (["--no-config"], "muster completion fish | source"),
}


def offers(machine, *words):
    result = machine.muster("complete", "--", *words)
    assert result.stderr == ""
    return [line.split("\t")[0] for line in result.stdout.splitlines()[1:]]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(one_node, shell):
    program = shutil.which(shell)
    if program is None:
        pytest.skip(f"{shell} is not installed")
    one_node.finish(one_node.submit("true", "--name", "training"))
    one_node.muster("secret", "set", "HF_TOKEN", stdin=None, input="value")
    one_node.write("sweep.yaml", "")
    flags, load = SHELLS[shell]
    env = {"PATH": f"{BIN}:/usr/bin:/bin", "TERM": "vt100"}
    with Terminal(one_node, *flags, program=program, env=env, size=(24, 200)) as terminal:
        terminal.type(
            f"{load}; echo loaded$?\n".replace("$?", "(echo 0)" if shell == "fish" else "$?")
        )
        terminal.expect("loaded0")
        for typed, completed in [
            ("resub\ttrai\t--from\t", "resubmit training --from-checkpoint"),
            ("run --env A=b swe\t--secret H\t", "run --env A=b sweep.yaml --secret HF_TOKEN"),
            ("run --precision=bf16,fp1\t", "run --precision=bf16,fp16"),
            ("run --workdir=swe\t-- cat swe\t", "run --workdir=sweep.yaml -- cat sweep.yaml"),
            ("secret r\tHF\t", "secret rm HF_TOKEN"),
            ("drain \t", "drain a"),
        ]:
            terminal.received = b""
            # Ctrl-A goes to the line's start, so the shell prints what it made of the rest.
            terminal.type(f"muster {typed}end\x01echo is\\: \n")
            assert terminal.expect(r"is: muster (.*?) ?end\r\n")[1] == completed


def test_the_offers_are_the_commands_and_flags_of_the_help(machine):
    commands = offers(machine, "")
    assert commands == sorted(re.findall(r"\n  ([a-z]+) {2,}", machine.muster("--help").stdout))
    for command in ("run", "logs", "up"):
        described = re.findall(
            r"(?m)^ +(?:-\w, +)?(--[a-z-]+) ", machine.muster(command, "-h").stdout
        )
        assert offers(machine, command, "--") == sorted(described)


def test_jobs_are_offered_where_they_make_sense(one_node):
    one_node.finish(one_node.submit("""echo '{"loss": 1}' >> $MUSTER_EVENTS""", "--name", "done"))
    sweep = one_node.submit(
        "sleep 1000", "--name", "grid", "--set", "sweep={N: [1, 2], max_running: 1}"
    )
    assert offers(one_node, "logs", "") == ["done", "grid-1", "grid-2"]
    assert offers(one_node, "exec", "--rank", "0", "") == ["grid-1"]
    assert offers(one_node, "stop", "") == ["grid", "grid-1", "grid-2"]
    assert offers(one_node, "jobs", "--sweep", "s-") == [sweep]
    assert offers(one_node, "metrics", "done", "") == ["loss"]
    config = one_node.env.pop("MUSTER_CONFIG")
    assert offers(one_node, "logs", "") == []
    assert offers(one_node, "logs", "--config", f"'{config}'", "d") == ["done"]


@pytest.mark.slow
def test_a_coordinator_that_never_answers_is_given_up_on_silently(cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        config = cluster.write("silent.yaml", {**cluster.connection("admin"), "address": address})
        assert offers(cluster, "--config", config, "logs", "") == []
