"""Stops and resumes Trainer and Lightning in many situations, on nodes that share no disk."""

import os
import shutil
import textwrap
from contextlib import closing

import pytest
from hooked import A100, HOOK, SCRIPTS, SDK, SIMULATED, ForkingPython, environment

pytestmark = pytest.mark.slow

STOPPED = 143
START = """
import os, signal, witness, with_trainer, with_lightning
from lightning.pytorch.callbacks import ModelCheckpoint
witness.pause_until_signalled = lambda: os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.fixture(scope="module")
def python():
    env = environment(HOOK, SCRIPTS, SDK, **A100, **SIMULATED, MUSTER_PRECISION_GUARD="steer")
    env |= {"ACCELERATE_USE_CPU": "true", "PL_TRAINER_ACCELERATOR": "cpu"}
    env["MUSTER_EVENTS"] = os.devnull
    modules = ["with_trainer", "with_lightning", "pytorch_lightning"]
    with closing(ForkingPython(modules, env)) as made:
        yield made


class Job:
    def __init__(self, python, folder):
        self.python, self.folder, self.attempts = python, folder, 0

    def run(self, source, ranks=1, stop_at=None, after=None, lost=False, auto=True, env=None):
        """`after` is the attempt to resume from. A `lost` one left only its last checkpoint."""
        self.attempts += 1
        folder = self.folder / str(self.attempts)
        env = {"MUSTER_AUTO_CHECKPOINT": int(auto), "PAUSE_AT": stop_at, **(env or {})}
        if after:
            newest = after.all("checkpoint")[-1]
            env["MUSTER_RESUME_FROM"] = f"{{node}}/work/out/{newest}"
            kept = f"work/out/{newest}" if lost else "work/out"
            for part in after.folder.glob(f"*/{kept}"):
                for rank in range(ranks):
                    shutil.copytree(part, folder / str(rank) / kept, dirs_exist_ok=True)
        source = START + textwrap.dedent(source)
        result = self.python.run(folder, source, env, STOPPED if stop_at else 0, ranks)
        result.folder = folder
        return result

    def stop_and_resume(self, source, step, ranks=1, **options):
        """Checks that the weights end as those of a run that was never stopped."""
        whole = self.run(source, ranks, auto=False)
        stopped = self.run(source, ranks, stop_at=step)
        resumed = self.run(source, ranks, after=stopped, **options)
        assert stopped.witnessed("weights") == []
        assert resumed.witnessed("weights") == whole.witnessed("weights") != []
        assert resumed.all("step")[0] == stopped.all("step")[-1]
        assert resumed.all("step")[-1] == whole.all("step")[-1]
        return stopped, resumed


@pytest.fixture
def job(python, tmp_path):
    return Job(python, tmp_path)


@pytest.mark.parametrize("module", ["with_trainer", "with_lightning"])
def test_without_checkpoint_dir_it_only_reports(job, module):
    result = job.run(f"{module}.train()", ranks=2, auto=False)
    last = [event for event in result.events if "loss" in event][-1]
    assert last["step"] == last["total_steps"] == {"with_trainer": 10, "with_lightning": 12}[module]
    assert 0 < last["loss"] < 2
    assert result.all("checkpoint") == result.all("warning") == []


@pytest.mark.parametrize("step", [1, 4, 6, 10], ids=["first", "epoch's last", "later", "last"])
def test_trainer(job, step):
    stopped, resumed = job.stop_and_resume("with_trainer.train()", step, ranks=2, lost=True)
    assert stopped.all("checkpoint") == [f"checkpoint-{step}"]
    assert resumed.witnessed("passes") == [10 - step] * 2
    assert stopped.all("warning") == resumed.all("warning") == []


def test_trainer_announces_each_checkpoint_and_stops_between_accumulations(job):
    source = """with_trainer.train(save_strategy="steps", save_steps=2, save_total_limit=1,
        gradient_accumulation_steps=2, dataloader_num_workers=1)"""
    stopped, resumed = job.stop_and_resume(source, 5)
    assert stopped.all("checkpoint") == ["checkpoint-2", "checkpoint-3"]
    assert resumed.all("checkpoint") == [f"checkpoint-{step}" for step in (4, 6, 8, 10)]


def test_trainer_that_saves_only_its_model(job):
    source = "with_trainer.train(save_strategy='steps', save_steps=2, save_only_model=True)"
    stopped, _ = job.stop_and_resume(source, 5)
    assert stopped.all("checkpoint") == ["checkpoint-5"]
    assert "save_only_model" in stopped.all("warning")[0]


def test_trainer_with_its_output_elsewhere(job):
    source = "with_trainer.train(output_dir='results', save_strategy='steps', save_steps=1)"
    stopped, _ = job.stop_and_resume(source, 5, ranks=2)
    assert "output_dir 'results' is not under" in stopped.all("warning")[0]
    kept = sorted(path.name for path in stopped.folder.glob("0/work/out/muster/*/*"))
    assert kept == ["step-4", "step-5"]


def test_trainer_with_the_time_in_its_folders_name(job):
    source = "import time; with_trainer.train(output_dir=f'out/run-{time.time_ns()}')"
    assert job.stop_and_resume(source, 5)[1].witnessed("passes") == [5]


def test_trainer_does_not_wait_for_an_evaluation(job):
    source = """
        trainer, seen = with_trainer.make(eval_strategy="steps", eval_steps=3)
        if os.environ["PAUSE_AT"] == "99":
            stop = lambda model, *_: None if model.training else witness.pause_until_signalled()
            trainer.model.register_forward_hook(stop)
        trainer.train()
        seen.finish(trainer.model)"""
    stopped = job.run(source, stop_at=99)
    assert (stopped.all("checkpoint"), stopped.all("eval_loss")) == (["checkpoint-3"], [])
    assert job.run(source, after=stopped).witnessed("passes") == [7]


@pytest.mark.parametrize("step", [1, 4, 6, 12], ids=["first", "epoch's last", "later", "last"])
def test_lightning(job, step):
    source = "with_lightning.train(workers=1)"
    stopped, resumed = job.stop_and_resume(source, step, ranks=2, lost=True)
    assert [path.split("/")[-1] for path in stopped.all("checkpoint")] == [f"step-{step}"]
    assert len(list(stopped.folder.rglob("*.ckpt"))) == 1
    assert resumed.witnessed("passes") == [12 - step] * 2
    assert stopped.all("warning") == resumed.all("warning") == []


def test_lightning_under_its_other_name_stops_between_accumulations(job):
    source = """
        import importlib
        os.environ["PACKAGE"] = "pytorch_lightning"
        importlib.reload(with_lightning).train(accumulate_grad_batches=2)"""
    stopped, resumed = job.stop_and_resume(source, 11)
    assert (stopped.all("step")[-1], resumed.witnessed("passes")) == (6, [12])


@pytest.mark.parametrize("plugins", ["None", "[AsyncCheckpointIO()]"])
def test_lightning_announces_each_checkpoint_and_remembers_its_best(job, plugins):
    source = f"""
        from lightning.pytorch.plugins import AsyncCheckpointIO
        worst = ModelCheckpoint("out", monitor="val_loss", mode="max", save_last=True)
        # Keeps all, since Lightning would delete one that it is still writing.
        weights = ModelCheckpoint(
            "out/weights", every_n_train_steps=3, save_weights_only=True, save_top_k=-1)
        callbacks = [worst, weights]
        with_lightning.train(enable_checkpointing=True, callbacks=callbacks, plugins={plugins})
        witness.tell(best=os.path.relpath(worst.best_model_path))"""
    stopped, resumed = job.stop_and_resume(source, 11)
    assert [path.split("/")[-1] for path in stopped.all("checkpoint")] == ["step-8", "step-11"]
    assert resumed.witnessed("best") == ["out/epoch=0-step=8.ckpt"]
    assert len(resumed.all("val_loss")) == 2


def test_lightning_resumes_from_an_epochs_end_after_a_crash(job):
    source = "with_lightning.train(workers=1, enable_checkpointing=True, max_epochs={})"
    first = job.run(source.format(1), ranks=2)
    resumed = job.run(source.format(3), ranks=2, after=first, lost=True)
    assert resumed.witnessed("passes") == [8, 8]
    assert resumed.witnessed("weights") == job.run(source.format(3), ranks=2).witnessed("weights")


def test_lightnings_tuner_is_no_training(job):
    source = """
        from lightning.pytorch.tuner import Tuner
        import torch
        model = with_lightning.Net()
        trainer = with_lightning.pl.Trainer(logger=False, max_epochs=1)
        data = torch.utils.data.DataLoader(torch.ones(8, 4))
        Tuner(trainer).lr_find(model, data, num_training=3, update_attr=False)"""
    assert job.run(source).all("checkpoint") == []


TWICE = {
    "trainer": "with_trainer.train(seed=seed, save_strategy='steps', save_steps=5 + seed * 9)",
    "lightning": "with_lightning.train(seed=seed, enable_checkpointing=not seed)",
}


@pytest.mark.parametrize(("framework", "steps"), [("trainer", 10), ("lightning", 24)])
@pytest.mark.parametrize("lost", [False, True])
def test_each_training_resumes_only_from_its_own(job, framework, steps, lost):
    source = f"""
        pause_at = os.environ.pop("PAUSE_AT")
        for seed in (0, 1):
            {TWICE[framework]}
            os.environ["PAUSE_AT"] = pause_at"""
    whole = job.run(source, auto=False)
    resumed = job.run(source, after=job.run(source, stop_at=3), lost=lost)
    assert resumed.witnessed("passes") == [steps if lost else 0, steps - 3]
    assert resumed.witnessed("weights") == whole.witnessed("weights")


def test_trainings_in_processes_of_their_own_are_told_apart(job):
    source = """
        pause_at = os.environ.pop("PAUSE_AT")
        if (child := os.fork()) == 0:
            with_trainer.train(seed=1)
            os._exit(0)
        os.waitpid(child, 0)
        os.environ["PAUSE_AT"] = pause_at
        with_trainer.train()"""
    resumed = job.run(source, after=job.run(source, stop_at=3))
    assert resumed.witnessed("passes") == [10, 7]


def test_another_trainings_checkpoint_is_refused_aloud(job):
    stopped = job.run("with_trainer.train(output_dir='out/fold1')", stop_at=3)
    other = job.run("with_trainer.train(output_dir='out/fold2')", after=stopped)
    assert other.witnessed("passes") == [10]
    assert "starts from the beginning" in other.all("warning")[0]
    assert "checkpoint_dir/fold1" in other.all("warning")[0]


WITH_CALLBACK = {
    "trainer": """
        from muster.training import resume_from
        from muster.training.huggingface import MusterCallback
        trainer, seen = with_trainer.make(output_dir="results", callbacks=[MusterCallback()])
        trainer.train(resume_from_checkpoint=resume_from())
        seen.finish(trainer.model)""",
    "lightning": """
        import functools
        from muster.training import resume_from
        from muster.training.lightning import MusterCallback
        Trainer = with_lightning.pl.Trainer
        Trainer.fit = functools.partialmethod(Trainer.fit, ckpt_path=resume_from())
        with_lightning.train(callbacks=[MusterCallback()], max_epochs=2, limit_train_batches=5)""",
}


@pytest.mark.parametrize("framework", WITH_CALLBACK)
@pytest.mark.parametrize("auto", [False, True])
def test_the_sdks_callback_works_alone_and_is_not_doubled(job, framework, auto):
    stopped = job.run(WITH_CALLBACK[framework], stop_at=3, auto=auto)
    assert len(stopped.all("checkpoint")) == 1
    assert stopped.all("step").count(0) == 1
    resumed = job.run(WITH_CALLBACK[framework], after=stopped, auto=auto)
    assert resumed.witnessed("passes") == [7]


@pytest.mark.parametrize("framework", WITH_CALLBACK)
def test_the_callback_is_idle_outside_a_job_and_gives_sigterm_back_inside(job, framework):
    source = WITH_CALLBACK[framework] + "\n        witness.tell(handler=signal.getsignal(15))"
    outside = job.run(source, auto=False, env={"MUSTER_EVENTS": ""})
    assert (outside.events, outside.witnessed("passes")) == ([], [10])
    assert job.run(source).witnessed("handler") == [0]
