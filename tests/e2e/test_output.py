"""Floods, binary bytes and progress bars, as `run` and `logs` show them."""

import collections
import random
import re
import subprocess

import pytest
from harness import BIN, TIMEOUT
from pseudo_terminal import Terminal

BARS = """
import os, sys, time, tqdm
def meet(name):
    open(f"{sys.argv[1]}/{name}{os.environ['RANK']}", "w").close()
    while not os.path.exists(f"{sys.argv[1]}/{name}"):
        time.sleep(0.02)
for step in tqdm.trange(50, desc="train", mininterval=0, miniters=1):
    if step == 20:
        for _ in tqdm.trange(50, desc="eval", mininterval=0, miniters=1, leave=False):
            pass
        tqdm.tqdm.write("evaluated")
    if step == 30:
        meet("halfway")
"""


def test_a_lone_ranks_bytes_reach_a_pipe_unchanged(one_node):
    noise = random.Random(1).randbytes(1 << 20)
    (one_node.work / "noise").write_bytes(noise)
    assert one_node.muster("run", "--", "cat", "noise", text=False).stdout == noise
    one_node.muster("run", "--name", "two", "--procs", 2, "--", "cat", "noise", text=False)
    assert one_node.muster("logs", "two", "--rank", 1, text=False).stdout == noise


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_colours_but_nothing_that_harms_it(one_node, ranks):
    harm = b"\033]0;title\a\033]52;c;aGk=\a\033(0\033[6n\016\xff"
    noise = random.Random(2).randbytes(100_000)
    (one_node.work / "noise").write_bytes(b"\033[31mred" + harm + b"end\n" + noise + b"\nlast\n")
    for args in (("run", "--name", "job", "--procs", ranks, "--", "cat", "noise"), ("logs", "job")):
        with Terminal(one_node, *args) as terminal:
            assert terminal.finish() == 0
        text = terminal.received.decode()
        assert "\033[31mred\\xffend" in text
        assert text.count("last\r\n") >= ranks
        text = re.sub(r"\033(\[[0-9;:]*[mA-HJKdfsu]|[78M]|\[\?7[hl])", "", text)
        assert not re.findall("[\0-\7\13\14\16-\37\x7f-\x9f]", text)


def test_each_ranks_tqdm_bar_keeps_one_row(one_node):
    one_node.write("bars.py", BARS)
    flags = ("--name", "job", "--procs", 2, "--", "python", "bars.py", one_node.folder)

    def bars(rows):
        return [re.sub(r"\|.*", "", row) for row in rows if row.startswith("[")]

    with Terminal(one_node, "run", *flags) as terminal:
        while bars(terminal.rows())[-2:] != ["[0] train:  60%", "[1] train:  60%"]:
            assert terminal.read(), terminal.rows()
        one_node.gate("halfway").open()
        assert terminal.finish() == 0
    for rows in (terminal.rows(), one_node.logs("job").splitlines()):
        for rank in "01":
            own = [row[4:] for row in bars(rows) if row[1] == rank]
            assert own == ["train:  40%", "evaluated", "train: 100%"]


def test_logs_ends_with_its_reader_while_the_job_is_silent(one_node):
    job = one_node.submit(f"echo one; {one_node.gate().wait}")
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{BIN}/muster logs -f {job} | head -1"],
        env=one_node.environment(),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=True,
    )
    assert (result.stdout, result.stderr) == ("one\n", "")
    with open("/dev/full", "w") as full:
        command = [BIN / "muster", "logs", "-f", job]
        env = one_node.environment()
        assert subprocess.call(command, env=env, stdout=full, stderr=full, timeout=TIMEOUT) == 1


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_flood_arrives_whole(one_node, ranks):
    line = "x" * 99
    flags = ("--procs", str(ranks), "--", "sh", "-c", f"yes {line} | head -n 1500000")
    run = subprocess.Popen(
        [BIN / "muster", "run", *flags],
        env=one_node.environment(),
        cwd=one_node.work,
        stdout=subprocess.PIPE,
    )
    one_node.started.append(run)
    counts = collections.Counter(run.stdout)
    assert run.wait(TIMEOUT) == 0
    prefixes = [""] if ranks == 1 else ["[0] ", "[1] "]
    assert counts == {f"{prefix}{line}\n".encode(): 1_500_000 for prefix in prefixes}
