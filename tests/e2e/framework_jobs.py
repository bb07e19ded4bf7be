"""Submits the scripts in frameworks/, and reads what they witnessed."""

import json
import re
import shutil
from pathlib import Path

from harness import A100

SCRIPTS = Path(__file__).parent / "frameworks"


def start_agents(cluster, names="ab", inventory=A100):
    for name in names:
        cluster.start_agent(name, inventory=inventory)


def job_file(cluster, command, gpus=2, nodes=2, **fields):
    shutil.copytree(SCRIPTS, cluster.work, dirs_exist_ok=True)
    resources = fields.pop("resources", {"gpus": gpus, "nodes": nodes})
    return cluster.write("job.yaml", {"command": command, "resources": resources, **fields})


def submit(cluster, command, **fields):
    return cluster.muster("submit", job_file(cluster, command, **fields)).stdout.strip()


def witnessed(cluster, job, *keys):
    """Those facts, from each rank that told them."""
    told = [json.loads(text) for text in re.findall(r"WITNESS (\{.*?\})", cluster.logs(job))]
    told = sorted((facts for facts in told if set(keys) <= set(facts)), key=lambda f: f["rank"])
    return [tuple(facts[key] for key in keys) for facts in told]


def finish(cluster, job, code=0):
    ended = cluster.muster("wait", job, code=None)
    assert ended.returncode == code, (ended.stderr, cluster.logs(job)[-4000:])
    return cluster.status(job)


def warnings(status):
    return status["attempts"][-1].get("warnings", [])


def assert_trained_together(cluster, job, world, dtype):
    """One world, whose ranks end with the same weights, and whose matmuls had that dtype."""
    status = finish(cluster, job)
    expected = [(rank, world, [f"torch.{dtype}"]) for rank in range(world)]
    assert witnessed(cluster, job, "rank", "world", "matmuls") == expected
    assert len(set(witnessed(cluster, job, "weights"))) == 1
    return status


def outcomes(status):
    return [attempt["outcome"] for attempt in status["attempts"]]
