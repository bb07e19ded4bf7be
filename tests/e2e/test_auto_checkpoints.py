"""Stops unmodified scripts and resumes them elsewhere. tests/hook has many more situations."""

import json

import pytest
from framework_jobs import finish, start_agents, submit, warnings, witnessed
from harness import nodes_of, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("launcher", "script", "arguments", "nodes", "steps"),
    [
        ("python", "with_trainer.py", {}, 2, 10),
        ("python", "with_lightning.py", {"workers": 1}, 2, 12),
        ("torchrun", "with_trainer.py", {"dataloader_num_workers": 1}, 1, 10),
    ],
    ids=["trainer", "lightning", "torchrun with workers"],
)
def test_a_stopped_script_resumes_on_other_nodes(
    cluster, launcher, script, arguments, nodes, steps
):
    command = [launcher, script, json.dumps(arguments)]
    shape = {"gpus": nodes, "nodes": nodes}
    first, second = "ab"[:nodes], "cd"[:nodes]
    start_agents(cluster, first)
    whole = submit(cluster, command, **shape)
    finish(cluster, whole)

    job = submit(cluster, command, env={"PAUSE_AT": "6"}, **shape)
    wait_until(lambda: witnessed(cluster, job, "paused"))
    cluster.muster("stop", job)
    cluster.muster("wait", job, code=None)
    stopped = cluster.status(job)
    assert (stopped["state"], int(stopped["progress"]["step"])) == ("stopped", 6)
    assert witnessed(cluster, job, "weights") == warnings(stopped) == []

    for name in first:
        cluster.muster("drain", name)
    start_agents(cluster, second)
    resumed = cluster.muster("resubmit", job, "--resume").stdout.strip()
    status = finish(cluster, resumed)
    assert (sorted(nodes_of(status)), warnings(status)) == (list(second), [])
    assert witnessed(cluster, resumed, "passes") == [(steps - 6,)] * nodes
    assert witnessed(cluster, resumed, "weights") == witnessed(cluster, whole, "weights")
    assert [path for path in cluster.fetch(job) if path.startswith("autosave/training-1/checkp")]
    assert not [path for path in cluster.fetch(resumed) if "autosave" in path]


def test_the_next_attempt_resumes_from_the_last_announced_checkpoint(cluster):
    start_agents(cluster, "a")
    arguments = json.dumps({"save_strategy": "steps", "save_steps": 4})
    command = ["python", "with_trainer.py", arguments]
    fields = {"restarts": 1, "env": {"PAUSE_AT": "6"}}
    job = submit(cluster, command, gpus=1, nodes=1, **fields)
    [(process,)] = wait_until(lambda: witnessed(cluster, job, "paused"))
    wait_until(lambda: "checkpoint-4" in json.dumps(cluster.status(job)))
    next(each for each in cluster.processes() if each.pid == process).kill()
    assert len(finish(cluster, job)["attempts"]) == 2
    assert witnessed(cluster, job, "passes") == [(6,)]
    assert "out/checkpoint-10/model.safetensors" in cluster.fetch(job)


def test_a_launcher_waits_for_as_long_as_the_grace(cluster):
    cluster.write(
        "launch.py",
        """
from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import SubprocessContext
close = SubprocessContext._close
SubprocessContext._close = lambda *args, **kwargs: print(kwargs) or close(*args, **kwargs)
run.main(["--no-python", "sh", "-c", "echo started; exec sleep 1000"])""",
    )
    start_agents(cluster, "a")
    job = submit(cluster, "python launch.py", gpus=1, nodes=1, launch="per-node", grace="5m")
    cluster.await_output(job, "started")
    cluster.muster("stop", job)
    cluster.await_output(job, "'timeout': 300")
