"""Saving, stopping and resuming."""

import shutil
import signal
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file
from trainer_ranks import (
    SAMPLE,
    Job,
    empty_job,
    renew_sums,
    resume_from,
    simulated,
    train,
    wait_until,
)

STOPPED = 143
ENDLESS = 1_000_000


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory: pytest.TempPathFactory) -> Job:
    return train(tmp_path_factory.mktemp("whole_run"), 2, checkpoint_every=3)


@pytest.fixture
def step_6(tmp_path: Path, whole_run: Job) -> Path:
    """A copy that a test may damage."""
    return Path(shutil.copytree(whole_run.checkpoints / "step-6", tmp_path / "step-6"))


@pytest.fixture
def all_steps(tmp_path: Path, whole_run: Job) -> Path:
    return Path(shutil.copytree(whole_run.checkpoints, tmp_path / "copy"))


def cut_short(path: Path) -> None:
    path.write_bytes(path.read_bytes()[:-10])


def flip_a_bit(path: Path) -> None:
    contents = bytearray(path.read_bytes())
    contents[-4 if path.suffix == ".json" else len(contents) // 2] ^= 1
    path.write_bytes(contents)


def blocks_sigterm(pid: int) -> bool:
    status = Path(f"/proc/{pid}/status").read_text()
    return bool(int(status.split("SigBlk:")[1].split()[0], 16) >> (signal.SIGTERM - 1) & 1)


def stop_during_start_up(job: Job, rank: int) -> None:
    wait_until(lambda: blocks_sigterm(job.ranks[rank].pid))
    job.ranks[rank].terminate()


def test_announces_each_checkpoint_and_keeps_the_last_three(whole_run: Job) -> None:
    assert whole_run.values("checkpoint") == ["step-3", "step-6", "step-9", "step-12"]
    assert {p.name for p in whole_run.checkpoints.iterdir()} == {"step-6", "step-9", "step-12"}


def test_keeps_as_many_as_it_is_told(tmp_path: Path) -> None:
    job = train(tmp_path, checkpoint_every=3, keep_checkpoints=1)
    assert [path.name for path in job.checkpoints.iterdir()] == ["step-12"]


def test_a_resumed_run_matches_to_the_bit(tmp_path: Path, whole_run: Job, step_6: Path) -> None:
    resumed = train(tmp_path, 2, env=resume_from(step_6))
    assert resumed.values("loss") == whole_run.values("loss")[6:]
    assert resumed.model_bytes() == whole_run.model_bytes()
    assert resumed.summary() == whole_run.summary()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_resumes_on_other_ranks_and_in_another_precision(
    tmp_path: Path, whole_run: Job, step_6: Path, precision: str, tolerance: float
) -> None:
    resumed = train(tmp_path, env=resume_from(step_6) | simulated(precision))
    assert resumed.values("loss") == pytest.approx(whole_run.values("loss")[6:], rel=tolerance)


def test_replaces_what_an_earlier_attempt_left(tmp_path: Path) -> None:
    folder = tmp_path / "checkpoints"
    for leftover in (".partial", "step-12"):
        (folder / leftover).mkdir(parents=True)
        (folder / leftover / "torn").touch()
    train(tmp_path, env={"MUSTER_CHECKPOINT_DIR": str(folder)})
    assert [path.name for path in folder.iterdir()] == ["step-12"]
    files = {path.name for path in (folder / "step-12").iterdir()}
    assert files == {"state.json", "tensors.safetensors", "SHA256SUMS"}


def test_refuses_a_checkpoint_of_another_run(tmp_path: Path, step_6: Path) -> None:
    edited = tmp_path / "edited.txt"
    edited.write_bytes(SAMPLE.read_bytes().replace(b"Orla", b"Nora"))
    env = resume_from(step_6)
    other_width = train(tmp_path / "width", env=env, exit_code=2, width=32)
    assert "its width is 16, but this run's is 32" in other_width.log("stderr")
    other_data = train(tmp_path / "data", env=env, exit_code=2, data=edited)
    assert "its data is" in other_data.log("stderr")


def test_refuses_a_torn_checkpoint_with_none_before_it(tmp_path: Path, step_6: Path) -> None:
    cut_short(step_6 / "state.json")
    job = train(tmp_path, env=resume_from(step_6), exit_code=2)
    assert "state.json is damaged" in job.log("stderr")


@pytest.mark.parametrize(
    ("name", "damage"),
    [("state.json", flip_a_bit), ("tensors.safetensors", cut_short), ("SHA256SUMS", Path.unlink)],
)
def test_skips_a_damaged_checkpoint_for_the_one_before(tmp_path, all_steps, name, damage):
    damage(all_steps / "step-12" / name)
    job = train(tmp_path, env=resume_from(all_steps / "step-12"))
    (warning,) = job.values("warning")
    assert "step-12" in warning
    assert name in warning
    assert f"warning: {warning}" in job.log("stderr")
    assert job.values("step") == [10, 11, 12]


def test_all_ranks_skip_a_checkpoint_that_is_damaged_on_one_node(tmp_path, whole_run, all_steps):
    flip_a_bit(all_steps / "step-9" / "tensors.safetensors")
    with empty_job(tmp_path, 2) as job:
        job.start(0, resume_from(whole_run.checkpoints / "step-9"))
        job.start(1, resume_from(all_steps / "step-9"))
        job.wait_for_exit(0)
    assert "skipping the checkpoint" in job.log("stderr", 1)
    assert job.values("loss") == whole_run.values("loss")[6:]


def test_refuses_a_path_that_is_no_checkpoint(tmp_path, all_steps):
    job = train(tmp_path, env=resume_from(all_steps), exit_code=2)
    assert "must name a step-N folder" in job.log("stderr")


def test_refuses_a_later_format(tmp_path: Path, step_6: Path) -> None:
    state = step_6 / "state.json"
    state.write_text(state.read_text().replace('"format_version": 2', '"format_version": 3'))
    job = train(tmp_path, env=resume_from(step_6), exit_code=2)
    assert "format_version 3" in job.log("stderr")


@pytest.mark.parametrize(("precision", "factor"), [("fp16", 1e6), ("fp32", float("nan"))])
def test_reports_overflow_and_saves_no_damage(
    tmp_path: Path, precision: str, factor: float
) -> None:
    checkpoint = train(tmp_path / "first", steps=60, checkpoint_every=20).checkpoints / "step-20"
    tensors = load_file(checkpoint / "tensors.safetensors")
    tensors["head.weight"] = tensors["head.weight"] * factor
    save_file(tensors, checkpoint / "tensors.safetensors")
    renew_sums(checkpoint)

    env = resume_from(checkpoint) | simulated(precision)
    job = train(tmp_path / "second", 2, env=env, exit_code=1, steps=60, checkpoint_every=1)
    assert job.values("overflow") == [True]
    assert job.values("step")[-1] < 60
    assert f"overflows {precision}" in job.log("stderr")
    assert not list(job.checkpoints.iterdir())
    assert not list(job.output.iterdir())


@pytest.mark.parametrize("signalled", [0, 1])
def test_sigterm_to_one_rank_saves_and_stops_all(tmp_path: Path, signalled: int) -> None:
    with empty_job(tmp_path, 2) as job:
        job.start(0, steps=ENDLESS, checkpoint_every="1s")
        job.start(1, steps=ENDLESS, checkpoint_every="1s")
        wait_until(lambda: job.values("checkpoint"))
        job.ranks[signalled].terminate()
        job.wait_for_exit(STOPPED)
    last = job.values("checkpoint")[-1]
    assert len(job.values("checkpoint")) >= 2
    assert f"stopped after step {last.removeprefix('step-')};" in job.log("stdout")
    assert (job.checkpoints / last / "state.json").is_file()


def test_sigterm_during_start_up_saves_a_checkpoint_that_resumes(
    tmp_path: Path, whole_run: Job
) -> None:
    with empty_job(tmp_path / "stopped", 2) as job:
        job.start(0)
        job.start(1)
        stop_during_start_up(job, 1)
        job.wait_for_exit(STOPPED)
    (checkpoint,) = job.values("checkpoint")
    resumed = train(tmp_path / "resumed", 2, env=resume_from(job.checkpoints / checkpoint))
    assert resumed.model_bytes() == whole_run.model_bytes()


def test_sigterm_ends_a_wait_for_ranks_that_never_come(tmp_path: Path) -> None:
    with empty_job(tmp_path, 2) as job:
        job.start(0)
        stop_during_start_up(job, 0)
        job.wait_for_exit(STOPPED)
    assert "waiting for the other ranks" in job.log("stderr")


def test_a_rank_fails_when_another_dies(tmp_path: Path) -> None:
    with empty_job(tmp_path, 2) as job:
        job.start(0, steps=ENDLESS)
        job.start(1, steps=ENDLESS)
        wait_until(lambda: job.values("precision"))
        job.ranks[1].kill()
        job.ranks.pop(1).wait()
        job.wait_for_exit(1)
    assert "error: " in job.log("stderr")
