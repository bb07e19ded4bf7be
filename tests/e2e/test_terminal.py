"""`muster` on a real pseudo-terminal."""

import fcntl
import os
import re
import select
import subprocess
import termios
from contextlib import closing

from harness import BIN, TIMEOUT, wait_until

CTRL_C = "\x03"
SAVER = "trap 'echo saved; exit' TERM; echo ready; sleep 1000 & wait"


class Terminal:
    def __init__(self, machine, *args, env=None):
        self.fd, other_end = os.openpty()
        self.screen = ""
        self.process = subprocess.Popen(
            [BIN / "muster", *args],
            env=machine.environment({"TERM": "xterm", **(env or {})}),
            cwd=machine.work,
            stdin=other_end,
            stdout=other_end,
            stderr=other_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        machine.started.append(self.process)
        os.close(other_end)

    def expect(self, pattern):
        while not re.search(pattern, self.screen):
            assert select.select([self.fd], [], [], TIMEOUT)[0], self.screen
            self.screen += os.read(self.fd, 4096).decode()

    def type(self, text):
        os.write(self.fd, text.encode())

    def close(self):
        if self.fd is not None:
            os.close(self.fd)
        self.fd = None


def running(machine, line):
    terminal = Terminal(machine, "run", "--name", "job", "--", "sh", "-c", line)
    terminal.expect("ready\r\n")
    return closing(terminal)


def test_the_progress_bar(one_node):
    gate = one_node.gate()
    event = """echo '{{"step": {}, "total_steps": 10, "loss": 2.5}}' >> $MUSTER_EVENTS"""
    line = f"echo ready; {event.format(1)}; {gate.wait}; {event.format(5)}; sleep 1000"
    with running(one_node, line) as terminal:
        terminal.expect("step 1/10")
        gate.open()
        terminal.expect(r"\[#+\.+\]  50%  step 5/10  loss 2.500  \d+s left")


def test_ctrl_c_can_stop_with_a_save(one_node):
    with running(one_node, SAVER) as terminal:
        terminal.type(CTRL_C)
        terminal.expect("stop the job with a save.*detach")
        assert one_node.status("job")["state_reason"] == ""
        terminal.type("s\n")
        terminal.expect(r"(?s)saved.*stopped")
        assert terminal.process.wait(TIMEOUT) != 0
    assert one_node.status("job")["state"] == "stopped"


def test_ctrl_c_can_detach(one_node):
    with running(one_node, SAVER) as terminal:
        terminal.type(CTRL_C)
        terminal.expect("detach")
        terminal.type("d\n")
        terminal.expect("muster logs -f")
        assert terminal.process.wait(TIMEOUT) == 0
    job = one_node.status("job")
    assert (job["state"], job["state_reason"]) == ("running", "")


def test_a_hang_up_detaches(one_node):
    gate = one_node.gate()
    with running(one_node, f"echo ready; {gate.wait}") as terminal:
        terminal.close()
        terminal.process.wait(TIMEOUT)
    gate.open()
    assert one_node.finish("job")["state"] == "succeeded"


def test_a_private_run_outlives_its_terminal_and_cleans_up(machine):
    gate = machine.gate()
    with running(
        machine, f"echo ready; {gate.wait}; echo 1 > $MUSTER_OUTPUT_DIR/model"
    ) as terminal:
        terminal.close()
        terminal.process.wait(TIMEOUT)
    gate.open()
    wait_until(lambda: not machine.processes())
    (folder,) = (machine.work / "muster-output").iterdir()
    assert (folder / "model").read_text() == "1\n"
    assert re.match(r"ready\n.*succeeded", (folder / "muster.log").read_text())
    assert not list((machine.folder / "tmp").iterdir())


def test_colour_unless_it_is_declined(one_node):
    with closing(Terminal(one_node, "nodes")) as terminal:
        terminal.expect("\033\\[32mready")
    with closing(Terminal(one_node, "nodes", env={"NO_COLOR": "1"})) as terminal:
        terminal.expect("ready")
        assert "\033" not in terminal.screen
