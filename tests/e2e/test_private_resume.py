"""`muster run --resume`, without a cluster."""

import shutil
import signal

import pytest
from framework_jobs import SCRIPTS
from harness import SAMPLE_TEXT, TIMEOUT, wait_until

COUNTS = """
n=$(($(cat "${MUSTER_RESUME_FROM:-/dev/null}") + 1))
echo $n > $MUSTER_CHECKPOINT_DIR/count-$n
echo "{\\"checkpoint\\": \\"count-$n\\"}" >> $MUSTER_EVENTS
echo $n $(ls $MUSTER_CHECKPOINT_DIR)
test $n = 3"""


def kept(machine):
    return list(machine.folder.glob("home/.cache/muster/runs/*/*"))


def test_it_goes_on_until_the_job_has_succeeded(machine):
    machine.write("count.sh", COUNTS)
    assert "nothing to resume" in machine.muster("run", "--resume", code=2).stderr
    first = machine.muster("run", "--", "sh", "count.sh", code=1)
    assert "`muster run --resume`" in first.stderr
    elsewhere = machine.muster("run", "--resume", cwd=machine.folder, code=2)
    assert "nothing to resume" in elsewhere.stderr
    machine.muster("run", "--", "true")
    machine.muster("run", "--resume", "--set", "no_such_field=1", code=2)
    assert machine.muster("run", "--resume", code=1).stdout == "2 count-1 count-2\n"
    last = machine.muster("run", "--resume", "--", "sh", "count.sh")
    assert last.stdout == "3 count-1 count-2 count-3\n"
    assert "nothing to resume" in machine.muster("run", "--resume", code=2).stderr
    assert kept(machine) == list(machine.folder.glob("tmp/muster-*")) == []


def test_only_the_last_false_start_is_kept(machine):
    for word in ("old", "new"):
        machine.muster("run", "--", "sh", "-c", f"echo {word}; false", code=1)
    assert len(kept(machine)) == 1
    assert machine.muster("run", "--resume", code=1).stdout == "new\n"


def test_other_runs_leave_one_that_saved_to_be_resumed(machine):
    machine.write("count.sh", COUNTS)
    for name in ("old", "new"):
        machine.muster("run", "--name", name, "--", "sh", "count.sh", code=1)
    machine.muster("run", "--", "no-such-program", code=127)
    for flags, name in [((), "new"), (("--name", "old"), "old")]:
        resumed = machine.muster("run", "--resume", *flags, code=1)
        assert resumed.stdout == "2 count-1 count-2\n"
        assert name in resumed.stderr.split("going on with")[1].splitlines()[0]


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_goes_on_with_its_resume_command(machine, end):
    save = "echo saved > $MUSTER_CHECKPOINT_DIR/state; exit 143"
    job = {
        "command": f"trap '{save}' TERM; echo ready; sleep 1000 & wait",
        "resume_command": "cat $MUSTER_CHECKPOINT_DIR/state",
    }
    run = machine.start_and_await("ready\n", "muster", "run", machine.write("job.yaml", job))
    assert "nothing to resume" in machine.muster("run", "--resume", code=2).stderr
    run.send_signal(end)
    run.wait(TIMEOUT)
    wait_until(lambda: not machine.processes())
    assert ("`muster run --resume`" in run.output()) == (end == signal.SIGTERM)
    assert machine.muster("run", "--resume").stdout == "saved\n"


@pytest.mark.slow
def test_a_trainer_script_resumes_only_when_asked(machine):
    shutil.copytree(SCRIPTS, machine.work, dirs_exist_ok=True)
    command = ["--", "python", "with_trainer.py", '{"save_strategy": "steps", "save_steps": 4}']
    run = machine.start_and_await("paused", "muster", "run", *command, env={"PAUSE_AT": 6})
    run.send_signal(signal.SIGTERM)
    run.wait(TIMEOUT)
    assert '"passes": 4' in machine.muster("run", "--resume").stdout
    assert '"passes": 10' in machine.muster("run", *command).stdout


def test_the_built_in_trainer_ends_with_the_same_model(machine):
    shutil.copy(SAMPLE_TEXT, machine.work / "notes.txt")
    sizes = {"layers": 1, "width": 16, "heads": 2, "sequence_length": 16, "batch_size": 6}
    trainer = {**sizes, "steps": 1500, "data": "notes.txt"}
    file = machine.write("job.yaml", {"trainer": trainer, "env": {"OMP_NUM_THREADS": "1"}})
    machine.muster("run", file)
    run = machine.start_and_await("training", "muster", "run", file)
    run.send_signal(signal.SIGTERM)
    run.wait(TIMEOUT)
    assert "resuming after step" in machine.muster("run", "--resume").stdout
    models = [path.read_bytes() for path in machine.work.glob("muster-output/*/model.safetensors")]
    assert len(models) >= 2
    assert len(set(models)) == 1


def test_on_a_cluster_it_names_the_command_to_use(cluster):
    assert "muster resubmit" in cluster.muster("run", "--resume", code=2).stderr
