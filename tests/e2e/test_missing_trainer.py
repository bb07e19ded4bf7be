"""A trainer job on a node that has the control plane's package, but not the trainer's."""

import shutil

import pytest
from harness import A100, BIN, SAMPLE_TEXT, wait_until

ADVICE = "install the muster-trainer package"


@pytest.fixture
def programs(cluster):
    """A folder of an agent's programs, which lacks the trainer."""
    folder = cluster.folder / "bin"
    folder.mkdir()
    shutil.copy(BIN / "muster-agent", folder)  # It looks for the others beside its real path.
    for helper in ("muster-supervisor", "muster-survey"):
        (folder / helper).symlink_to(BIN / helper)
    return folder


def start_agent(cluster, programs, *flags):
    cluster.start_and_await("joined", programs / "muster-agent", *cluster.agent_flags("a"), *flags)


def job_file(cluster):
    shutil.copy(SAMPLE_TEXT, cluster.work / "notes.txt")
    trainer = {"layers": 1, "width": 16, "heads": 2, "sequence_length": 16, "steps": 1}
    return cluster.write("job.yaml", {"trainer": {**trainer, "data": "notes.txt"}})


@pytest.mark.parametrize("flags", [[], ["--inventory", A100]], ids=["real", "simulated"])
def test_submit_names_the_package_until_it_is_installed(cluster, programs, flags):
    start_agent(cluster, programs, *flags)
    assert ADVICE in cluster.muster("submit", job_file(cluster), code=3).stderr

    (programs / "muster-trainer").symlink_to(BIN / "muster-trainer")
    wait_until(lambda: "cpu" not in cluster.nodes()["a"]["trainer_lacks"])
    cluster.finish(cluster.muster("submit", job_file(cluster)).stdout.strip())
