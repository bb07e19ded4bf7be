"""Sweeps: a grid of jobs that are listed, awaited and stopped together."""

import re

from harness import TIMEOUT, wait_until
from pseudo_terminal import CTRL_C, Terminal

REPORT = """echo "{\\"step\\": 3, \\"loss\\": $LR}" >> $MUSTER_EVENTS"""


def write_sweep(machine, command, sweep, **fields):
    machine.write("job.yaml", {"name": "grid", "command": command, "sweep": sweep, **fields})
    return "job.yaml"


def submit_sweep(cluster, *args, **fields):
    return cluster.muster("submit", write_sweep(cluster, *args, **fields)).stdout.strip()


def states(cluster, sweep="grid"):
    return [job["state"] for job in cluster.status(sweep)["jobs"]]


def table(text):
    heading, *rows = (line.split() for line in text.splitlines() if not line.startswith("sweep"))
    return [dict(zip(heading, row, strict=False)) for row in rows]


def test_each_point_of_the_grid_is_a_job(fleet):
    line = f"echo $LR $MUSTER_PRECISION; {REPORT}; echo $LR > result"
    grid = {"LR": ["0.5", "1e-4"], "precision": ["bf16", "fp16"]}
    sweep = submit_sweep(fleet, line, grid, resources={"gpus": 1})
    assert re.fullmatch("s-[0-9a-f]+", sweep)
    fleet.finish(fleet.submit("true", "--name", "other"))
    points = [("0.5", "bf16"), ("0.5", "fp16"), ("1e-4", "bf16"), ("1e-4", "fp16")]
    for command in ("wait", "status"):
        rows = table(fleet.muster(command, sweep).stdout)
        assert [(row["LR"], row["PRECISION"]) for row in rows] == points
        assert [(row["STATE"], row["loss"]) for row in rows[1:3]] == [
            ("succeeded", "0.5"),
            ("succeeded", "0.0001"),
        ]
    assert [fleet.logs(f"grid-{n}").split() for n in (1, 2, 3, 4)] == [*map(list, points)]
    listed = table(fleet.muster("jobs", "--sweep", "grid").stdout)
    assert [row["NAME"] for row in listed] == ["grid-4", "grid-3", "grid-2", "grid-1"]
    assert (
        f"{sweep} (grid), with LR=1e-4, precision=bf16" in fleet.muster("status", "grid-3").stdout
    )
    for command in ("logs", "why", "metrics", "exec", "resubmit"):
        assert "such as grid-1" in fleet.muster(command, sweep, code=2).stderr


def test_run_narrates_and_fails_if_any_job_does(one_node):
    flags = ("--name", "grid", "--set", "sweep.CODE=[0, 3, 0]", "--", "sh", "-c", "exit $CODE")
    result = one_node.muster("run", *flags, code=3)
    assert [row["STATE"] for row in table(result.stdout)] == ["succeeded", "failed", "succeeded"]
    assert sorted(re.findall(r"\(grid-(\d)\) with CODE=(\d) runs", result.stderr)) == [
        ("1", "0"),
        ("2", "3"),
        ("3", "0"),
    ]
    assert re.findall(r"\[(\d)/3\]", result.stderr) == ["1", "2", "3"]
    assert "2 succeeded, 1 failed" in result.stderr
    one_node.muster("wait", "grid", code=3)


def test_the_cap_holds_across_a_restart(fleet):
    line = f"echo started; until [ -e {fleet.folder}/gate$N ]; do sleep 0.02; done"
    submit_sweep(fleet, line, {"N": [1, 2, 3, 4], "max_running": 2}, resources={"gpus": 1})
    for job in ("grid-1", "grid-2"):
        fleet.await_output(job, "started")
    assert "2 jobs at a time" in fleet.muster("why", "grid-3").stdout
    assert "2 pending" in fleet.muster("wait", "grid", "--timeout", "10ms", code=1).stderr
    fleet.restart_coordinator()
    # The nodes are back, and have GPUs to spare.
    fleet.finish(fleet.submit("true", "--gpus", 1))
    assert states(fleet) == ["running", "running", "pending", "pending"]
    fleet.gate("gate2").open()
    fleet.await_output("grid-3", "started")
    assert states(fleet) == ["running", "succeeded", "running", "pending"]
    for number in (1, 3, 4):
        fleet.gate(f"gate{number}").open()
    assert [len(job["attempts"]) for job in fleet.finish("grid")["jobs"]] == [1, 1, 1, 1]


def test_a_name_means_the_newest_job_or_sweep_and_stop_ends_all(one_node):
    alone = one_node.submit("true", "--name", "grid")
    one_node.finish(alone)
    submit_sweep(one_node, "echo started; sleep 1000", {"N": [1, 2, 3], "max_running": 1})
    one_node.await_output("grid-1", "started")
    assert "3 stopped" in one_node.muster("stop", "grid").stderr
    assert [len(job["attempts"]) for job in one_node.status("grid")["jobs"]] == [1, 0, 0]
    assert one_node.muster("wait", "grid", code=None).returncode != 0
    newer = one_node.submit("true", "--name", "grid")
    assert one_node.status("grid")["id"] == newer


def test_ctrl_c_stops_the_whole_sweep(one_node):
    file = write_sweep(one_node, "sleep 1000", {"N": [1, 2], "max_running": 1})
    with Terminal(one_node, "run", file) as terminal:
        terminal.expect("N=1 runs")
        terminal.type(CTRL_C)
        terminal.expect("stop the sweep")
        terminal.type("s\n")
        assert terminal.finish() != 0
    assert states(one_node) == ["stopped", "stopped"]


def test_values_stay_text(one_node):
    value = "a 'b' $(touch x); $HOME $$"
    file = write_sweep(one_node, ["printf", "%s|", "--lr=${LR}", "${OTHER}"], {"LR": [value]})
    one_node.muster("run", file)
    assert one_node.logs("grid-1") == f"--lr={value}|${{OTHER}}|"
    file = write_sweep(one_node, ["printenv", "LR", "RUN"], {"LR": [value]}, env={"RUN": "r-$LR"})
    one_node.muster("run", file)
    assert one_node.logs("grid-1") == f"{value}\nr-{value}\n"


def test_a_sweep_is_queued_once_and_whole_or_not_at_all(fleet):
    too_many = write_sweep(fleet, "true", {"A": [*range(40)], "B": [*range(40)]})
    assert "1000" in fleet.muster("submit", too_many, code=2).stderr
    resources = {"gpus": 1, "models": "T4"}
    file = write_sweep(fleet, "true", {"precision": ["fp16", "bf16"]}, resources=resources)
    fleet.muster("submit", file, code=3)
    assert fleet.json("jobs")["jobs"] == []
    file = write_sweep(fleet, "true", {"N": [1, 2]})
    assert len({fleet.muster("submit", file, "--request-id", "x").stdout for _ in range(2)}) == 1
    assert len(fleet.json("jobs")["jobs"]) == 2


def private_results(machine):
    folders = sorted((machine.work / "muster-output").iterdir())
    return [
        ((folder / "result").read_text(), (folder / "muster.log").read_text().splitlines()[0])
        for folder in folders
    ]


def test_a_private_sweep_gives_each_job_its_own_folder(machine):
    machine.write("data", "data")
    file = write_sweep(machine, "echo $(cat data) $N | tee -a result", {"N": [1, 2]})
    machine.muster("run", file)
    assert private_results(machine) == [("data 1\n", "data 1"), ("data 2\n", "data 2")]
    assert not (machine.work / "result").exists()
    assert machine.processes() == []


def test_a_private_sweep_outlives_its_terminal(machine):
    gate = machine.gate()
    file = write_sweep(machine, f"{gate.wait}; echo $N | tee result", {"N": [1, 2]})
    with Terminal(machine, "run", file) as terminal:
        terminal.expect("N=1 runs")
    terminal.process.wait(TIMEOUT)
    gate.open()
    wait_until(lambda: not machine.processes())
    assert private_results(machine) == [("1\n", "1"), ("2\n", "2")]
