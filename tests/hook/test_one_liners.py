"""muster.training, which the hook carries too."""

import subprocess
import sys
from contextlib import closing

import pytest
from hooked import SDK, ForkingPython, environment


@pytest.fixture(scope="module")
def python():
    with closing(ForkingPython(["torch", "muster.training"], environment(SDK))) as made:
        yield made


@pytest.fixture
def run(python, tmp_path):
    def run(source, env=None, **options):
        start = "\n        import os, signal, torch; from muster.training import *"
        return python.run(tmp_path, start + source, env, **options)

    return run


def test_outside_a_job_they_are_harmless_and_light(tmp_path):
    source = """
import signal, sys
from muster import training
training.report(1, loss=2)
training.announce_checkpoint("x")
print(training.precision(), training.resume_from(), training.checkpoint_dir("saves"))
print(training.should_stop(), signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
print({"torch", "grpc"} & set(sys.modules))"""
    command = [sys.executable, "-c", source]
    output = subprocess.check_output(command, env=environment(SDK), cwd=tmp_path, text=True)
    assert output == "fp32 None saves\nFalse True\nset()\n"
    assert [path.name for path in tmp_path.iterdir()] == ["saves"]


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", "bfloat16"), ("fp16", "float16"), ("fp32", "float32")]
)
def test_the_dtype(run, precision, dtype):
    result = run("; print(precision(), dtype())", {"MUSTER_PRECISION": precision})
    assert result.output == f"{precision} torch.{dtype}\n"


def test_reports_take_tensors_and_come_from_rank_0(run):
    source = """
        loss = torch.ones(1, requires_grad=True) / 2
        report(torch.tensor(3), 10, loss=loss, rate=1, norm=float("inf"), row=torch.ones(2))
        report(4)"""
    result = run(source, ranks=2)
    assert result.output == ""
    assert result.events == [
        {"warning": "the metric 'row' is left out, because it is not a single number"},
        {"step": 3, "total_steps": 10, "loss": 0.5, "rate": 1, "norm": None},
        {"step": 4},
    ]


def test_a_checkpoint_may_be_named_in_any_way(run, tmp_path):
    source = """
        (checkpoint_dir() / "a").touch()
        open("own", "w").close()
        for path in ("a", "../checkpoints/a", checkpoint_dir() / "a", "on-another-node", "own"):
            announce_checkpoint(path)
        for path in ("../../up", "../scratch/a"):
            announce_checkpoint(path)"""
    result = run(source, {"MUSTER_SCRATCH_DIR": "{node}/scratch"})
    names = ["checkpoints/a"] * 3 + ["checkpoints/on-another-node", "work/own"]
    assert result.all("checkpoint") == [str(tmp_path / "0" / name) for name in names]
    assert ["does not outlive" in text for text in result.all("warning")] == [True] * 2


def test_ranks_stop_at_the_same_step_whichever_has_the_signal(run):
    source = """
        torch.distributed.init_process_group("gloo")
        step = 0
        while not should_stop():
            step += 1
            if step == 3 and os.environ["RANK"] == "1":
                os.kill(os.getpid(), signal.SIGTERM)
        print(step)"""
    assert run(source, ranks=2).output == "3\n3\n"


def test_beside_a_gpu_backend_they_agree_through_gloo(run):
    source = """
        import torch.testing._internal.distributed.fake_pg
        store = torch.distributed.FileStore(os.environ["STORE"], 2)
        rank = int(os.environ["RANK"])
        torch.distributed.init_process_group("fake", store=store, rank=rank, world_size=2)
        print(should_stop())
        if os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGTERM)
        print(should_stop())"""
    assert run(source, {"STORE": "{node}/../store"}, ranks=2).output == "False\nTrue\n" * 2


def test_the_scripts_handler_is_still_called_and_forks_can_be_ended(run):
    source = """
        should_stop()
        if (child := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGTERM)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), should_stop())"""
    assert run(source).output == "-15 False\n"
    source = """
        signal.signal(signal.SIGTERM, lambda *_: print("own"))
        should_stop()
        os.kill(os.getpid(), signal.SIGTERM)
        print(should_stop())"""
    assert run(source).output == "own\nTrue\n"
