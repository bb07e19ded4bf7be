"""The ranks' environment, their output, and how they are ended."""

import sys

import pytest
from harness import ROOT, is_alive, wait_until

# Saves on SIGTERM, and tells whether its worker was signalled too.
TRAINER = """
import os, signal
from subprocess import PIPE, Popen
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
unblock = lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
worker = Popen(["cat"], stdin=PIPE, stdout=PIPE, preexec_fn=unblock)
print("ready")
signal.sigwait([signal.SIGTERM])
echo = worker.communicate(b"worker alive")[0]
open(os.environ["MUSTER_CHECKPOINT_DIR"] + "/last", "w").write("saved")
print(echo.decode())
"""


def environment(cluster, job, rank):
    lines = cluster.logs(job, "--rank", rank).splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)


def test_the_launch_contract(fleet):
    job = fleet.muster("submit", "--gpus", 4, "--env", "SEED=a b=c", "--", "env").stdout.strip()
    second_node = fleet.finish(job)["attempts"][0]["placement"]["nodes"][1]["node"]
    first, last = environment(fleet, job, 0), environment(fleet, job, 3)
    expected = {
        "RANK": "3",
        "ROLE_RANK": "3",
        "LOCAL_RANK": "1",
        "WORLD_SIZE": "4",
        "ROLE_WORLD_SIZE": "4",
        "LOCAL_WORLD_SIZE": "2",
        "GROUP_RANK": "1",
        "GROUP_WORLD_SIZE": "2",
        "CROSS_RANK": "1",
        "CROSS_SIZE": "2",
        "LOCAL_SIZE": "2",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": first["MASTER_PORT"],
        "TORCHELASTIC_RUN_ID": job,
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
        "NCCL_SOCKET_IFNAME": "=lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "0,1",
        "OMP_NUM_THREADS": "1",
        "ACCELERATE_USE_CPU": "true",
        "ACCELERATE_MIXED_PRECISION": "fp16",
        "PL_TRAINER_PRECISION": "16-mixed",
        "PL_TRAINER_DEVICES": "2",
        "PL_TRAINER_NUM_NODES": "2",
        "PL_TRAINER_ACCELERATOR": "cpu",
        "LT_PRECISION": "16-mixed",
        "LT_DEVICES": "2",
        "LT_NUM_NODES": "2",
        "PYTHONUNBUFFERED": "1",
        "MUSTER_JOB_ID": job,
        "MUSTER_NODE": second_node,
        "MUSTER_ATTEMPT": "1",
        "MUSTER_PRECISION": "fp16",
        "MUSTER_DEVICE": "cpu",
        "SEED": "a b=c",
    }
    assert {name: last.get(name) for name in expected} == expected
    assert first["TORCHELASTIC_ERROR_FILE"] != last["TORCHELASTIC_ERROR_FILE"]
    assert not {"MUSTER_RESUME_FROM", "NODE_RANK", "MUSTER_CONFIG"} & set(last)


def test_the_agents_secrets_stay_out_of_jobs(cluster):
    cluster.start_agent(
        "a", env={"AWS_SECRET": "x", "OMPI_COMM_WORLD_RANK": "3", "NCCL_DEBUG": "WARN"}
    )
    job = cluster.submit("env", "--env", "OMP_NUM_THREADS=5")
    cluster.finish(job)
    seen = environment(cluster, job, 0)
    assert (seen["NCCL_DEBUG"], seen["OMP_NUM_THREADS"]) == ("WARN", "5")
    assert not {"AWS_SECRET", "OMPI_COMM_WORLD_RANK"} & set(seen)


def test_a_torchrun_script_runs_across_two_nodes(two_nodes):
    flags = ("--nodes", 2, "--workdir", ROOT / "examples" / "ddp")
    output = two_nodes.muster("run", *flags, "--", "python", "ddp.py").stdout
    for rank in range(2):
        assert f"[{rank}] rank {rank} of 2 on cpu learnt [1.0, 2.0, 3.0, 4.0]\n" in output


def test_output_is_whole_and_in_order_for_each_rank(two_nodes):
    job = two_nodes.submit("seq 100000; echo error >&2; printf end", "--nodes", 2, "--procs", 4)
    two_nodes.finish(job)
    two_nodes.restart_coordinator()
    expected = [*map(str, range(1, 100001)), "error", "end"]
    together = two_nodes.logs(job).splitlines()
    assert len(together) == 4 * len(expected)
    for rank in range(4):
        assert [line[4:] for line in together if line.startswith(f"[{rank}] ")] == expected
    assert two_nodes.logs(job, "--rank", 3) == "\n".join(expected)


def test_binary_output_passes_unchanged(one_node):
    script = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 20000)"
    result = one_node.muster("run", "--", sys.executable, "-c", script, text=False)
    assert result.stdout == bytes(range(256)) * 20000


@pytest.mark.parametrize(
    ("end", "code", "reason"), [("exit 9", 9, "code 9"), ("kill -SEGV $$", 139, "signal 11")]
)
def test_one_failed_rank_ends_the_others(two_nodes, end, code, reason):
    gate = two_nodes.gate()
    line = f"echo $$; if [ $RANK = 3 ]; then {gate.wait}; {end}; fi; exec sleep 1000"
    job = two_nodes.submit(line, "--nodes", 2, "--procs", 4)
    pids = [line.split()[1] for line in two_nodes.await_output(job, "\n", 4).splitlines()]
    gate.open()
    ended = two_nodes.finish(job, code)
    assert ended["state"] == "failed"
    assert "rank 3" in ended["state_reason"]
    assert reason in ended["state_reason"]
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("ending", ["stop", "no-save", "by-itself"])
def test_not_even_a_daemon_is_left(one_node, ending):
    gate = one_node.gate()
    daemon = "(env -i setsid sh -c 'trap \"\" TERM HUP; echo $$; exec sleep 1000' &)"
    job = one_node.submit(f"{daemon}; {gate.wait}")
    pid = one_node.await_output(job, "\n").strip()
    assert is_alive(pid)
    if ending == "by-itself":
        gate.open()
        one_node.finish(job)
    else:
        one_node.muster("stop", job, *(["--no-save"] if ending == "no-save" else []))
        assert one_node.status(job)["state"] == "stopped"
    assert not is_alive(pid)


@pytest.mark.parametrize(
    "line",
    [
        "exec python train.py",
        "python train.py; echo next",
        "bash -c 'python train.py; :' | tee copy",
        "flock lock python train.py",
        "python train.py | while read -r line; do echo $line; done",
        "yes | python train.py",
    ],
)
def test_sigterm_reaches_the_trainer_but_not_its_workers(one_node, line):
    one_node.write("train.py", TRAINER)
    job = one_node.submit(line)
    one_node.await_output(job, "ready")
    one_node.muster("stop", job)
    assert one_node.logs(job) == "ready\nworker alive\n"
    assert one_node.fetch(job)["checkpoints/last"] == b"saved"
    # Even where it exited 0.
    assert one_node.status(job)["state"] == "stopped"
    assert one_node.muster("wait", job, code=None).returncode != 0


def test_sigkill_follows_the_grace_period(one_node):
    job = one_node.submit("trap '' TERM; echo ready; exec sleep 1000", "--set", "grace=200ms")
    one_node.await_output(job, "ready")
    one_node.muster("stop", job)
    assert one_node.status(job)["exit_code"] == 137


def test_a_missing_program_is_named(one_node):
    result = one_node.muster("run", "--", "no-such-program", code=127)
    assert 'cannot run "no-such-program"' in result.stdout


def test_events_become_progress(one_node):
    gate = one_node.gate()
    lines = [
        '{"step": 3, "total_steps": 9, "loss": 2.5, "note": "x"}',
        "nonsense",
        '{"precision": "fp16"}',
    ]
    one_node.write("events", "\n".join(lines) + "\n")
    job = one_node.submit(f"cat events >> $MUSTER_EVENTS; {gate.wait}")
    progress = wait_until(lambda: one_node.status(job).get("progress"))
    assert progress == {
        "step": "3",
        "total_steps": "9",
        "metrics": {"loss": 2.5},
        "precision": "fp16",
    }
    gate.open()
    (warning,) = one_node.finish(job)["attempts"][0]["warnings"]
    assert "line 2 of the events file" in warning
