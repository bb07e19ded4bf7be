"""`muster` on a real pseudo-terminal."""

import re

from harness import TIMEOUT, wait_until
from pseudo_terminal import CTRL_C, Terminal

SAVER = "trap 'echo saved; exit' TERM; echo ready; sleep 1000 & wait"


def running(machine, line):
    terminal = Terminal(machine, "run", "--name", "job", "--", "sh", "-c", line)
    terminal.expect("ready\r\n")
    return terminal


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
    with Terminal(one_node, "nodes") as terminal:
        terminal.expect("\033\\[32mready")
    with Terminal(one_node, "nodes", env={"NO_COLOR": "1"}) as terminal:
        terminal.expect("ready")
        assert "\033" not in terminal.screen
