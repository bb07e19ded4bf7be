"""Stops and resumes Trainer and Lightning in many situations, on nodes that share no disk."""

import os
import shutil
import textwrap
from contextlib import closing

import pytest
from hooked import A100, HOOK, ROOT, SCRIPTS, SDK, SIMULATED, ForkingPython, environment

pytestmark = pytest.mark.slow

STOPPED = 143
START = """
import os, signal, witness, with_trainer, with_lightning
from lightning.pytorch.callbacks import ModelCheckpoint
witness.pause_until_signalled = lambda: os.kill(os.getpid(), signal.SIGTERM)
"""


def forking_python(*path):
    env = environment(
        *path, HOOK, SCRIPTS, SDK, **A100, **SIMULATED, MUSTER_PRECISION_GUARD="steer"
    )
    env |= {"ACCELERATE_USE_CPU": "true", "PL_TRAINER_ACCELERATOR": "cpu"}
    env |= {"MUSTER_EVENTS": os.devnull, "MUSTER_AUTO_CHECKPOINT": "1"}
    modules = ["with_trainer", "with_lightning", "pytorch_lightning"]
    return closing(ForkingPython(modules, env))


@pytest.fixture(scope="module")
def python():
    with forking_python() as made:
        yield made


class Job:
    def __init__(self, python, folder):
        self.python, self.folder, self.attempts = python, folder, 0

    def run(self, source, ranks=1, stop_at=None, after=None, auto=True, env=None, code=None):
        """`after` is the attempt whose folder it gets, with the files of all nodes."""
        self.attempts += 1
        folder = self.folder / str(self.attempts)
        env = {"MUSTER_AUTO_CHECKPOINT": int(auto), "PAUSE_AT": stop_at, **(env or {})}
        if after:
            if after.checkpoints:
                env["MUSTER_RESUME_FROM"] = os.path.join("{node}", after.checkpoints[-1])
            own = shutil.ignore_patterns("events", "output")
            for part in sorted(after.folder.iterdir(), reverse=True):
                for rank in range(ranks):
                    shutil.copytree(part, folder / str(rank), dirs_exist_ok=True, ignore=own)
        source = START + textwrap.dedent(source)
        result = self.python.run(folder, source, env, code or (STOPPED if stop_at else 0), ranks)
        result.folder = folder
        result.checkpoints = [
            path.removeprefix(f"{folder}/0/") for path in result.all("checkpoint")
        ]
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


def own(*names):
    return [f"autosave/training-1/checkpoint-{name}" for name in names]


def scripts(*steps):
    return [f"work/out/checkpoint-{step}" for step in steps]


def names_in(folder, pattern="checkpoint-*"):
    return sorted(path.name for path in folder.glob(pattern))


@pytest.fixture
def job(python, tmp_path):
    return Job(python, tmp_path)


@pytest.mark.parametrize("module", ["with_trainer", "with_lightning"])
def test_a_short_training_only_reports(job, module):
    result = job.run(f"{module}.train()", ranks=2)
    last = [event for event in result.events if "loss" in event][-1]
    assert last["step"] == last["total_steps"] == {"with_trainer": 10, "with_lightning": 12}[module]
    assert 0 < last["loss"] < 2
    assert result.all("checkpoint") == result.all("warning") == []
    assert result.all("resumption") == ["automatic"]


@pytest.mark.parametrize("step", [1, 4, 6, 10], ids=["first", "epoch's last", "later", "last"])
def test_trainer(job, step):
    stopped, resumed = job.stop_and_resume("with_trainer.train()", step, ranks=2)
    assert stopped.checkpoints == own(step)
    assert resumed.witnessed("passes") == [10 - step] * 2
    assert stopped.all("warning") == resumed.all("warning") == []


def test_trainer_announces_each_checkpoint_and_stops_between_accumulations(job):
    source = """with_trainer.train(save_strategy="steps", save_steps=2, save_total_limit=1,
        gradient_accumulation_steps=2, dataloader_num_workers=1)"""
    stopped, resumed = job.stop_and_resume(source, 5)
    assert stopped.checkpoints == scripts(2) + own(3)
    assert names_in(stopped.folder / "0/work/out") == ["checkpoint-2"]
    assert resumed.checkpoints == scripts(4, 6, 8, 10)
    assert names_in(resumed.folder / "0/autosave/training-1") == []


def test_trainer_that_saves_only_its_model(job):
    source = "with_trainer.train(save_strategy='steps', save_steps=2, save_only_model=True)"
    stopped, _ = job.stop_and_resume(source, 5)
    assert stopped.checkpoints == own(5)


def test_trainer_with_its_output_outside_the_lasting_folders(job):
    source = "with_trainer.train(output_dir='../../out', save_strategy='steps', save_steps=4)"
    stopped, _ = job.stop_and_resume(source, 5, ranks=2)
    assert stopped.checkpoints == own(4, 5)


def test_trainer_leaves_no_save_of_musters_on_a_shared_disk(job, tmp_path):
    shared = tmp_path / "shared"
    env = {"MUSTER_CHECKPOINT_DIR": shared, "MUSTER_LASTING_DIRS": shared, "MUSTER_JOB_ID": "j-1"}
    source = "with_trainer.train(); import atexit; atexit._run_exitfuncs()"
    stopped = job.run(source, stop_at=3, env=env)
    assert stopped.checkpoints == [str(shared / "autosave-j-1/training-1/checkpoint-3")]
    assert job.run(source, after=stopped, env=env).witnessed("passes") == [7]
    assert list(shared.iterdir()) == []


EAGER = "from _muster_hook import autosave; autosave._TRAINING_PER_SAVE = 0\n"
OFTEN = {"MUSTER_AUTOSAVE_SECONDS": 0}


def test_periodic_saves_leave_the_scripts_own_alone(job):
    source = EAGER + "with_trainer.train(save_strategy='steps', save_steps=4, save_total_limit=2)"
    result = job.run(source, ranks=2, env=OFTEN)
    assert result.checkpoints == own(1, 2, 3) + scripts(4) + own(5, 6, 7) + scripts(8) + own(
        9
    ) + scripts(10)
    assert names_in(result.folder / "0/work/out") == ["checkpoint-10", "checkpoint-8"]
    assert list(result.folder.glob("*/autosave/*/checkpoint-*")) == []
    assert result.witnessed("weights") == job.run(source, ranks=2, auto=False).witnessed("weights")


@pytest.mark.parametrize(("module", "steps"), [("with_trainer", 10), ("with_lightning", 12)])
def test_a_crash_goes_back_to_the_last_periodic_save(job, module, steps):
    source = f"{EAGER}{module}.train()"
    crash = "witness.pause_until_signalled = lambda: os._exit(9)\n"
    crashed = job.run(crash + source, stop_at=6, env=OFTEN, code=9)
    assert len(names_in(crashed.folder / "0/autosave/training-1")) == 2
    resumed, whole = job.run(source, after=crashed), job.run(source)
    assert resumed.witnessed("passes") == [whole.witnessed("passes")[0] - 5]
    assert resumed.witnessed("weights") == whole.witnessed("weights")


def test_periodic_saves_are_spaced_by_their_cost(job):
    assert job.run("with_trainer.train()", env=OFTEN).checkpoints == own(1)


def test_a_save_that_fails_does_not_end_the_training(job):
    source = """
        trainer, seen = with_trainer.make()
        trainer.save_model = lambda *args, **kwargs: 1 / 0
        trainer.train()"""
    result = job.run(source, env=OFTEN)
    assert result.checkpoints == []
    assert "could not save" in result.all("warning")[0]


CUT_SHORT = """
    from transformers import TrainerState
    save = TrainerState.save_to_json
    def cut_short(state, path):
        if state.global_step == int(os.environ["CUT_AT"]):
            os._exit(9)
        save(state, path)
    TrainerState.save_to_json = cut_short
    trainer, seen = with_trainer.make(save_strategy="steps", save_steps=4)
    trainer.train(resume_from_checkpoint=bool(os.listdir("out")))
    seen.finish(trainer.model)"""


@pytest.mark.parametrize(("step", "passes"), [(4, 10), (5, 6), (8, 6)])
def test_a_save_that_was_cut_short_is_not_resumed_from(job, step, passes):
    cut = job.run(CUT_SHORT, stop_at=5 if step == 5 else None, env={"CUT_AT": step}, code=9)
    assert job.run(CUT_SHORT, after=cut, env={"CUT_AT": 0}).witnessed("passes") == [passes]


def test_submitted_checkpoints_are_resumed_from_only_when_asked(job):
    old = job.run("with_trainer.train(save_strategy='steps', save_steps=4)", auto=False)
    assert job.run("with_trainer.train()", after=old).witnessed("passes") == [10]
    source = """
        trainer, seen = with_trainer.make()
        trainer.train(resume_from_checkpoint="out/checkpoint-4")
        seen.finish(trainer.model)"""
    stopped = job.run(source, stop_at=2, after=old)
    assert stopped.checkpoints == own(6)
    assert job.run(source, after=stopped).witnessed("passes") == [4]


def test_a_checkpoint_of_release_0_1_0_is_resumed_from(job):
    old = job.run("with_trainer.train(save_strategy='steps', save_steps=4)", auto=False)
    old.checkpoints = scripts(4)
    note = '{"training": "BertForSequenceClassification in checkpoint_dir, number 1", "others": {}}'
    (old.folder / "0/work/out/checkpoint-4/muster.json").write_text(note)
    assert job.run("with_trainer.train()", after=old).witnessed("passes") == [6]


@pytest.mark.parametrize(("strategy", "step"), [("steps", 2), ("steps", 10), ("epoch", 8)])
def test_trainer_makes_up_for_what_a_stop_skipped(job, strategy, step):
    source = f"""with_trainer.train(eval_strategy="{strategy}", save_strategy="{strategy}",
        eval_steps=2, save_steps=2, load_best_model_at_end=True, greater_is_better=True)"""
    whole = job.run(source)
    stopped = job.run(source, stop_at=step)
    resumed = job.run(source, after=stopped)
    assert stopped.all("eval_loss") + resumed.all("eval_loss") == whole.all("eval_loss")
    assert names_in(resumed.folder / "0/work/out") == names_in(whole.folder / "0/work/out")
    assert resumed.witnessed("weights") == whole.witnessed("weights")


def test_transformers_4_goes_on_in_an_output_dir_that_it_has_written_to(tmp_path):
    source = """
        trainer, seen = with_trainer.make(report_to=[])
        if os.listdir("out") and not trainer.args.overwrite_output_dir:
            os._exit(7)
        open("out/log", "w").close()
        trainer.train()
        seen.finish(trainer.model)"""
    with forking_python(ROOT / ".deps/frameworks/transformers4/site-packages") as python:
        job = Job(python, tmp_path)
        job.stop_and_resume(source, 5, ranks=1)
        job.run(source, after=job.run(source, auto=False), code=7)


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
    assert (stopped.checkpoints, stopped.all("eval_loss")) == (own(3), [])
    assert job.run(source, after=stopped).witnessed("passes") == [7]


@pytest.mark.parametrize("step", [1, 4, 6, 12], ids=["first", "epoch's last", "later", "last"])
def test_lightning(job, step):
    source = "with_lightning.train(workers=1)"
    stopped, resumed = job.stop_and_resume(source, step, ranks=2)
    assert stopped.checkpoints == own(f"{step}.ckpt")
    assert len(list(stopped.folder.rglob("*.ckpt"))) == 1
    assert resumed.witnessed("passes") == [12 - step] * 2
    assert stopped.all("warning") == resumed.all("warning") == []


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("step", [3, 8, 11])
def test_lightning_goes_on_with_the_same_random_numbers(job, step, workers):
    source = f"""
        import torch
        step = with_lightning.Net.training_step
        with_lightning.Net.training_step = lambda net, x: step(net, torch.dropout(x, 0.5, True))
        with_lightning.train(shuffle=True, workers={workers})"""
    stopped, resumed = job.stop_and_resume(source, step)
    assert len(stopped.all("val_loss") + resumed.all("val_loss")) == 3


def test_lightning_remembers_its_best_under_the_loggers_next_version(job):
    source = """
        worst = ModelCheckpoint(monitor="val_loss", mode="max")
        with_lightning.train(logger=True, enable_checkpointing=True, callbacks=[worst])
        witness.tell(best=os.path.relpath(worst.best_model_path))"""
    _, resumed = job.stop_and_resume(source, 11)
    assert resumed.witnessed("best") == [
        "out/lightning_logs/version_0/checkpoints/epoch=0-step=8.ckpt"
    ]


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
    assert stopped.checkpoints == [
        "work/out/epoch=0-step=8.ckpt",
        "work/out/last.ckpt",
        *own("11.ckpt"),
    ]
    assert resumed.witnessed("best") == ["out/epoch=0-step=8.ckpt"]
    assert len(resumed.all("val_loss")) == 2


def test_lightning_trains_on_from_an_epochs_end_in_a_resumed_job(job):
    source = "with_lightning.train(workers=1, enable_checkpointing=True, max_epochs={})"
    first = job.run(source.format(1), ranks=2)
    resumed = job.run(source.format(3), ranks=2, after=first, env={"MUSTER_JOB_ID": "j-next"})
    assert resumed.witnessed("passes") == [8, 8]
    assert resumed.witnessed("weights") == job.run(source.format(3), ranks=2).witnessed("weights")


def test_a_finished_fit_is_not_repeated_and_still_has_its_metrics(job):
    source = """
        trainer = with_lightning.train(enable_checkpointing=True)
        witness.tell(loss=trainer.callback_metrics["val_loss"].item())"""
    first = job.run(source)
    again = job.run(source, after=first)
    assert (again.witnessed("passes"), again.witnessed("loss")) == ([0], first.witnessed("loss"))


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_early_stopping_comes_at_the_same_step(job, framework, is_stopped):
    source = {
        "trainer": """
            from transformers import EarlyStoppingCallback
            with_trainer.train(eval_strategy="steps", save_strategy="steps", eval_steps=2,
                save_steps=2, load_best_model_at_end=True,
                callbacks=[EarlyStoppingCallback(2, 9)])""",
        "lightning": """
            early = with_lightning.pl.callbacks.EarlyStopping("val_loss", 9, patience=2)
            with_lightning.train(max_epochs=9, enable_checkpointing=True, callbacks=[early])""",
    }[framework]
    whole = job.run(source)
    stop_at = whole.all("step")[-1] - 1
    again = job.run(source, after=job.run(source, stop_at=stop_at) if is_stopped else whole)
    assert again.witnessed("passes") == [int(is_stopped)]
    assert again.witnessed("weights") == whole.witnessed("weights")


def test_lightning_with_ranks_that_it_starts_itself(job):
    source = "with_lightning.train(strategy='ddp_fork', devices=2, enable_checkpointing=True)"
    first = job.run(source)
    assert first.checkpoints[-1] == "work/out/checkpoints/epoch=2-step=12.ckpt"
    assert "resuming from" in job.run(source, after=first).output


def test_trl(tmp_path):
    source = """
        import datasets, tokenizers, torch, transformers, trl
        torch.manual_seed(0)
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, eos_token="a", pad_token="b")
        model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1))
        data = datasets.Dataset.from_dict({"input_ids": torch.randint(16, (32, 6)).tolist()})
        seen = witness.Witness(model.transformer.ln_f)
        args = trl.SFTConfig("out", max_steps=6, report_to=[], disable_tqdm=True)
        trl.SFTTrainer(model, args, train_dataset=data, processing_class=tokenizer).train()
        seen.finish(model)"""
    with forking_python(ROOT / ".deps/frameworks/trl/site-packages") as python:
        Job(python, tmp_path).stop_and_resume(source, 3)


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
def test_each_training_resumes_only_from_its_own(job, framework, steps):
    source = f"""
        pause_at = os.environ.pop("PAUSE_AT")
        for seed in (0, 1):
            {TWICE[framework]}
            os.environ["PAUSE_AT"] = pause_at"""
    whole = job.run(source, auto=False)
    resumed = job.run(source, after=job.run(source, stop_at=3))
    assert resumed.witnessed("passes") == [0, steps - 3]
    assert resumed.witnessed("weights") == whole.witnessed("weights")


@pytest.mark.parametrize("framework", TWICE)
def test_a_script_may_skip_the_folds_that_it_has_finished(job, framework):
    source = f"""
        pause_at = os.environ.pop("PAUSE_AT")
        for seed in (0, 1, 2):
            if not os.path.exists(f"done-{{seed}}"):
                {TWICE[framework]}
                open(f"done-{{seed}}", "w").close()
            os.environ["PAUSE_AT"] = pause_at"""
    whole = job.run(source, auto=False)
    resumed = job.run(source, after=job.run(source, stop_at=3))
    steps = whole.witnessed("passes")[0]
    assert resumed.witnessed("passes") == [steps - 3, steps]
    assert resumed.witnessed("weights") == whole.witnessed("weights")[1:]


def test_telling_trainings_apart_does_not_touch_their_data(job):
    source = """
        class Data(list):
            def __getitem__(self, place):
                witness.tell(read_here=os.getpid() == own)
                return super().__getitem__(place)
        own, (trainer, _) = os.getpid(), with_trainer.make(dataloader_num_workers=1)
        trainer.train_dataset = Data(trainer.train_dataset)
        trainer.train()"""
    assert set(job.run(source).witnessed("read_here")) == {False}


def test_a_trial_with_other_settings_starts_afresh_unless_the_user_resumes_it(job):
    stopped = job.run("with_trainer.train(learning_rate=0.1)", stop_at=3)
    source = "with_trainer.train(learning_rate=0.2)"
    other = job.run(source, after=stopped)
    assert other.witnessed("passes") == [10]
    assert "with other settings" in other.all("warning")[0]
    assert job.run(source, after=stopped, env={"MUSTER_JOB_ID": "j-2"}).witnessed("passes") == [7]


def test_data_of_another_size_starts_afresh_and_another_draw_is_named(job):
    source = """
        trainer, _ = with_trainer.make()
        trainer.train_dataset = trainer.train_dataset[:12]
        trainer.train()"""
    stopped = job.run("with_trainer.train()", stop_at=3)
    smaller = job.run(source, after=stopped)
    assert "with other settings or data" in smaller.all("warning")[0]
    redrawn = job.run("with_trainer.train(seed=1)", after=stopped)
    assert redrawn.witnessed("passes") == [7]
    assert "give that a fixed seed" in redrawn.all("warning")[0]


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
    assert "out/fold1" in other.all("warning")[0]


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
