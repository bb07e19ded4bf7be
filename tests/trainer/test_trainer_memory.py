"""Ways to save memory change nothing else, and the plan fits what there is."""

import resource
from pathlib import Path

import pytest
from small_models import save_model
from trainer_ranks import (
    SAMPLE,
    assert_same_training,
    empty_job,
    resume_from,
    simulated,
    train,
    wait_until,
)

MEBIBYTE = 2**20
SAVINGS = ["gradient_checkpointing", "shard_optimizer", "offload_optimizer"]
# So that a process's address space grows and shrinks with its tensors.
TIGHT_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}


def card(mebibytes, precision="fp32"):
    return simulated(precision) | {"MUSTER_DEVICE_MEMORY": str(int(mebibytes * MEBIBYTE))}


@pytest.mark.parametrize(
    ("method", "precision", "savings"),
    [
        ("full", "fp32", SAVINGS[:2]),
        ("lora", "fp32", SAVINGS[::2]),
        ("full", "bf16", SAVINGS[1:]),
    ],
)
def test_savings_give_the_same_model(tmp_path, fine_tuning, method, precision, savings):
    options = fine_tuning("gpt2-dropout", method=method, memory="manual", steps=4)
    env = card(8000, precision)
    plain = train(tmp_path / "plain", 2, env=env, **options)
    job = train(tmp_path / "frugal", 2, env=env, **options, **dict.fromkeys(savings, True))
    assert [saving for saving in SAVINGS if job.values(saving) == [1]] == savings
    assert job.values("loss") == plain.values("loss")
    assert job.model_bytes() == plain.model_bytes()


def test_a_smaller_card_gets_a_smaller_plan_with_the_same_losses(tmp_path):
    large = train(tmp_path / "large", env=card(8000))
    (needed,) = large.values("estimated_memory_bytes")
    small = train(tmp_path / "small", env=card(needed / MEBIBYTE))
    assert small.values("estimated_memory_bytes")[0] < needed
    assert small.values("offload_optimizer") == [1]
    assert_same_training(small, large)


def test_the_smallest_rank_decides_the_plan(tmp_path):
    with empty_job(tmp_path, 2) as job:
        job.start(0, card(8000))
        job.start(1, card(100))
        job.wait_for_exit(1)
    assert "exceeds the 100 MiB that a rank has: lower sequence_length" in job.log("stderr")


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """A run whose activations and optimizer take 100 MB each."""
    shape = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 12}
    model = save_model("llama", tmp_path_factory.mktemp("larger"), vocab_size=4096, **shape)
    run = {"data": SAMPLE, "sequence_length": 32, "batch_size": 32, "learning_rate": 1e-4}
    return {"model": model, "method": "full", "validation_split": 0, "steps": 3, **run}


@pytest.fixture(scope="module")
def fed(tmp_path_factory, larger):
    """The run with all the memory that it wants, and the address space that its rank 1 took."""
    with empty_job(tmp_path_factory.mktemp("fed"), 2) as job:
        for rank in (0, 1):
            job.start(rank, TIGHT_MALLOC, **larger, checkpoint_every=1)
        wait_until(lambda: job.values("step"))
        status = Path(f"/proc/{job.ranks[1].pid}/status").read_text()
        job.wait_for_exit(0)
    return job, int(status.split("VmPeak:")[1].split()[0]) * 1024


def resume_starved(folder, fed, exit_code, **options):
    """Rank 1 gets less than it needs, which no plan foresees."""
    first, needed = fed
    env = TIGHT_MALLOC | resume_from(first.checkpoints / "step-1")
    with empty_job(folder, 2) as job:
        job.start(1, env, **options)
        resource.prlimit(job.ranks[1].pid, resource.RLIMIT_AS, (needed - 25 * MEBIBYTE,) * 2)
        job.start(0, env, **options)
        job.wait_for_exit(exit_code)
    return job


@pytest.mark.parametrize(
    ("fixed", "changed"),
    [
        ({"shard_optimizer": False}, "micro_batch_size"),
        ({"micro_batch_size": 16, "gradient_checkpointing": False}, "shard_optimizer"),
    ],
)
def test_all_ranks_step_down_when_one_runs_out_of_memory(tmp_path, larger, fed, fixed, changed):
    job = resume_starved(tmp_path, fed, 0, **larger, **fixed)
    assert "out of memory with micro-batches of 16" in job.values("warning")[0]
    assert job.values(changed)[0] != job.values(changed)[-1]
    for metric in ("loss", "gradient_norm"):
        assert job.values(metric) == pytest.approx(fed[0].values(metric)[1:], rel=1e-4)


def test_says_what_to_do_when_the_options_leave_no_smaller_plan(tmp_path, larger, fed):
    job = resume_starved(tmp_path, fed, 1, **larger, memory="manual", micro_batch_size=16)
    for rank in (0, 1):
        assert "set `memory: auto`, lower micro_batch_size" in job.log("stderr", rank)


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (1, {"method": "lora"}),
        (1, {"method": "qlora", "batch_size": 1}),
        (2, {"shard_optimizer": True, "gradient_checkpointing": True}),
    ],
)
def test_the_estimate_is_near_the_peak(tmp_path, larger, ranks, options):
    job = train(tmp_path, ranks, **larger | {"steps": 2} | options)
    assert job.values("estimated_memory_bytes") == pytest.approx(
        job.values("peak_memory_bytes"), rel=0.2
    )
