"""Ways to save memory change nothing else, and the plan fits what there is."""

import resource
from pathlib import Path

import pytest
from small_models import save_model
from trainer_ranks import SAMPLE, assert_same_training, empty_job, simulated, train, wait_until

MEBIBYTE = 2**20
# Its activations take hundreds of megabytes, and little time.
DEEP = {"layers": 48, "width": 16, "sequence_length": 16, "batch_size": 768, "steps": 3}


def card(mebibytes, precision="fp32"):
    return simulated(precision) | {"MUSTER_DEVICE_MEMORY": str(int(mebibytes * MEBIBYTE))}


@pytest.mark.parametrize(
    ("method", "precision"), [("full", "fp32"), ("lora", "fp32"), ("full", "bf16")]
)
def test_each_saving_gives_the_same_model(tmp_path, fine_tuning, method, precision):
    options = fine_tuning("gpt2-dropout", method=method, memory="manual", steps=4)
    env = card(8000, precision)
    plain = train(tmp_path / "plain", 2, env=env, **options)
    savings = ["gradient_checkpointing", "shard_optimizer", "offload_optimizer"]
    for index, chosen in enumerate([*([saving] for saving in savings), savings]):
        job = train(tmp_path / str(index), 2, env=env, **options, **dict.fromkeys(chosen, True))
        assert [saving for saving in savings if job.values(saving) == [1]] == chosen
        assert job.values("loss") == plain.values("loss")
        assert job.model_bytes() == plain.model_bytes()


def test_a_smaller_card_gets_a_smaller_plan_with_the_same_losses(tmp_path):
    options = DEEP | {"batch_size": 128}
    large = train(tmp_path / "large", env=card(8000), **options)
    (needed,) = large.values("estimated_memory_bytes")
    small = train(tmp_path / "small", env=card(needed / MEBIBYTE - 1), **options)
    assert small.values("estimated_memory_bytes")[0] < needed - MEBIBYTE
    assert_same_training(small, large)


def test_the_smallest_rank_decides_the_plan(tmp_path):
    with empty_job(tmp_path, 2) as job:
        job.start(0, card(8000), **DEEP)
        job.start(1, card(100), **DEEP)
        job.wait_for_exit(1)
    assert "exceeds the 100 MiB that a rank has: lower sequence_length" in job.log("stderr")


def data_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmData:")[1].split()[0]) * 1024


def starve_rank_1(job, code, **options):
    """Rank 1 may allocate little beyond what it holds while it waits for rank 0's plan."""
    with empty_job(job.folder / "idle", 2) as idle:
        idle.start(0, steps=10**6)
        idle.start(1, steps=10**6)
        wait_until(lambda: idle.values("checkpoint") or idle.values("loss"))
        limit = data_bytes(idle.ranks[1].pid) + 90 * MEBIBYTE
    job.start(1, **options)
    resource.prlimit(job.ranks[1].pid, resource.RLIMIT_DATA, (limit, limit))
    job.start(0, **options)
    job.wait_for_exit(code)


def test_all_ranks_step_down_when_one_runs_out_of_memory(tmp_path):
    with empty_job(tmp_path / "starved", 2) as job:
        starve_rank_1(job, 0, **DEEP)
    assert "out of memory with micro-batches of 384" in job.values("warning")[0]
    first, *_, last = job.values("estimated_memory_bytes")
    assert last < first
    assert_same_training(job, train(tmp_path / "fed", 2, **DEEP))


def test_says_what_to_do_when_the_options_leave_no_smaller_plan(tmp_path):
    with empty_job(tmp_path, 2) as job:
        starve_rank_1(job, 1, **DEEP, memory="manual", micro_batch_size=384)
    for rank in (0, 1):
        assert "set `memory: auto`, lower micro_batch_size" in job.log("stderr", rank)


@pytest.fixture(scope="module")
def larger_model(tmp_path_factory):
    shape = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 12}
    return save_model("llama", tmp_path_factory.mktemp("larger"), vocab_size=16384, **shape)


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (1, {"method": "lora"}),
        (1, {"method": "qlora", "gradient_checkpointing": True}),
        (1, {"method": "full"}),
        (2, {"method": "full", "shard_optimizer": True}),
    ],
)
def test_the_estimate_is_near_the_peak(tmp_path, larger_model, ranks, options):
    run = {"data": SAMPLE, "sequence_length": 128, "batch_size": 8, "steps": 2}
    job = train(tmp_path, ranks, model=larger_model, validation_split=0, **run, **options)
    assert job.values("estimated_memory_bytes") == pytest.approx(
        job.values("peak_memory_bytes"), rel=0.2
    )
