"""Loses a rank of Trainer and Lightning in many places, on nodes that share no disk.

With three ranks, the order of DDP's sums shows in the result.
"""

import gzip
import shutil
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from harness import wait_until
from hooked import HOOK, ROOT, SCRIPTS, SDK, ForkingPython, environment

slow = pytest.mark.slow
FRAMEWORKS = ["mortal_trainer", "mortal_lightning"]
MOSTLY_TRAINER = ["mortal_trainer", pytest.param("mortal_lightning", marks=slow)]
START = """
import os, torch, mortal, mortal_trainer, mortal_lightning
from transformers import TrainerCallback
"""


def forking_python(*path):
    hooked = {"MUSTER_EVENTS": "/dev/null", "MUSTER_AUTO_CHECKPOINT": "1"}
    made = ForkingPython(FRAMEWORKS, environment(*path, HOOK, SCRIPTS, SDK, **hooked))
    made.undisturbed = {}
    return closing(made)


@pytest.fixture(scope="module")
def python():
    with forking_python() as made:
        yield made


class Job:
    def __init__(self, python, folder):
        self.python, self.folder, self.attempts = python, folder, 0

    def run(self, source, ranks=3, die=None, after=None, code=0, **env):
        """With `after`, it gets a survivor's save and the files of the nodes that were not lost."""
        self.attempts += 1
        folder = self.folder / str(self.attempts)
        if after:
            saver, path = next(iter(after.saves.items()))
            env["MUSTER_RESUME_FROM"] = f"{{node}}/{path}"
            own = shutil.ignore_patterns("events", "output", "*-rescued-by-*")
            for rank in range(ranks):
                for kept in after.kept:
                    shutil.copytree(kept, folder / str(rank), dirs_exist_ok=True, ignore=own)
                shutil.copytree(after.folder / saver / path, folder / str(rank) / path)
        if die:
            env["DIE"] = die
            victim, _, _, how = die.split(maxsplit=3)
            code = [-9 if (str(rank), how[:3]) == (victim, "SIG") else 1 for rank in range(ranks)]
        result = self.python.run(folder, START + textwrap.dedent(source), env, code, ranks)
        result.folder, result.kept = folder, sorted(folder.iterdir(), reverse=True)
        told = result.all("rescue")
        saved = [Path(each["text"]).relative_to(folder) for each in told if "step" in each]
        result.saves = {path.parts[0]: Path(*path.parts[1:]) for path in saved}
        result.steps = {each["step"] for each in told if "step" in each}
        result.objections = {each["text"] for each in told if each["state"] == "objection"}
        return result

    def undisturbed(self, source, ranks=3):
        known = self.python.undisturbed
        if (source, ranks) not in known:
            result = self.run(source, ranks, MUSTER_AUTO_CHECKPOINT=0)
            known[source, ranks] = result.witnessed("result")
            assert len(known[source, ranks]) == ranks
        return known[source, ranks]

    def assert_resumes(self, source, broken, steps, ranks=3):
        """From a save after one of those steps, to an undisturbed run's weights and logs."""
        assert broken.objections == set()
        assert broken.steps
        assert broken.steps <= steps
        resumed = self.run(source, ranks, after=broken)
        assert resumed.witnessed("result") == self.undisturbed(source, ranks)
        assert set(resumed.witnessed("first")) <= steps
        assert resumed.all("warning") == []
        return resumed


@pytest.fixture
def job(python, tmp_path):
    return Job(python, tmp_path)


def deaths(framework, *cases):
    return [
        pytest.param(framework, *case[:3], marks=case[3:], id=f"{framework[7:]} {case[:3]}")
        for case in cases
    ]


@pytest.mark.parametrize(
    ("framework", "rank", "place", "step"),
    deaths(
        "mortal_trainer",
        (0, "forward", 8),
        (1, "backward", 5),
        (2, "optimizer", 3),
        (0, "logging", 10),
        (1, "evaluation", 9),
        (0, "save", 6),
        (0, "forward", 2, slow),
        (1, "forward", 6, slow),
        (2, "forward", 7, slow),
        (0, "optimizer", 4, slow),
        (1, "optimizer", 12, slow),
        (2, "save", 12, slow),
    )
    + deaths(
        "mortal_lightning",
        (0, "forward", 8, slow),
        (1, "backward", 5),
        (2, "optimizer", 3, slow),
        (0, "logging", 10, slow),
        (1, "evaluation", 8),
        (0, "save", 4, slow),
        (0, "forward", 2, slow),
        (1, "forward", 6, slow),
        (0, "optimizer", 4, slow),
        (1, "optimizer", 12, slow),
        (2, "evaluation", 12, slow),
    ),
)
def test_the_result_is_that_of_an_undisturbed_run(job, framework, rank, place, step):
    source = f"{framework}.train()"
    broken = job.run(source, die=f"{rank} {place} {step} SIGKILL")
    # A keeper may or may not have made the update in which the other died.
    steps = {"forward": {step - 1}, "backward": {step - 1}, "optimizer": {step - 1, step}}
    assert set(broken.saves) == {"0", "1"} - {str(rank)}
    job.assert_resumes(source, broken, steps.get(place, {step}))


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_second_failure_and_one_during_the_replay(job, framework):
    source = f"{framework}.train()"
    first = job.run(source, die="0 forward 3 SIGKILL")
    in_replay = job.run(source, die="1 backward 2 SIGKILL", after=first, ALWAYS=1)
    assert (in_replay.saves, in_replay.objections) == ({}, set())
    second = job.run(source, die="1 forward 4 SIGKILL", after=first, ALWAYS=1)
    job.assert_resumes(source, second, {3})


@pytest.mark.parametrize("framework", MOSTLY_TRAINER)
def test_the_save_needs_nothing_from_rank_0s_node(job, framework):
    source = f"{framework}.train()"
    broken = job.run(source, die="0 backward 4 SIGKILL")
    broken.kept = []
    job.assert_resumes(source, broken, {3})


@pytest.mark.parametrize("step", [pytest.param(5, marks=slow), 7])
def test_a_collator_goes_on_counting(job, step):
    source = """
        class Ramp:
            def __init__(self):
                self.calls = 0
            def __call__(self, batch):
                self.calls += 1
                return {"rows": mortal.augment(batch) * (1 + self.calls / 50)}
        trainer = mortal_trainer.make()
        trainer.data_collator = Ramp()
        mortal_trainer.train(trainer)
        """
    job.assert_resumes(source, job.run(source, die=f"1 forward {step} SIGKILL"), {step - 1})


@slow
def test_a_checkpoint_that_was_lost_with_its_node_is_made_again(job):
    source = "mortal_trainer.train()"
    broken = job.run(source, die="0 forward 9 SIGKILL")
    broken.kept = []
    resumed = job.run(source, after=broken)
    assert resumed.witnessed("first") == [1] * 3
    assert "a node took checkpoint-6 with it" in resumed.all("warning")[0]
    assert resumed.witnessed("result") == job.undisturbed(source)


@pytest.mark.parametrize("framework", MOSTLY_TRAINER)
def test_a_keeper_saves_while_its_collective_waits_for_a_frozen_rank(job, framework):
    folder = job.folder / "1"

    def be_the_agent():
        output, events = folder / "0/output", folder / "1/events"
        wait_until(lambda: output.exists() and "dying" in output.read_text())
        frozen = psutil.Process(int(output.read_text().split('"dying": ')[1].split("}")[0]))
        try:
            wait_until(lambda: frozen.status() == psutil.STATUS_STOPPED)
            (folder / "1/lost-rank").touch()
            wait_until(lambda: '"saved"' in events.read_text())
        finally:
            frozen.kill()

    agent = threading.Thread(target=be_the_agent)
    agent.start()
    source = f"{framework}.train()"
    broken = job.run(source, die="0 backward 3 SIGSTOP")
    agent.join()
    job.assert_resumes(source, broken, {2})


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("place", ["logging", pytest.param("evaluation", marks=slow)])
def test_a_crash_of_the_scripts_own_comes_again(job, framework, place):
    source, die = f"{framework}.train()", f"1 {place} 12 a typo"
    broken = job.run(source, ranks=2, die=die)
    assert list(broken.saves) == ["0"]
    again = job.run(source, ranks=2, die=die, after=broken, ALWAYS=1)
    assert "ValueError: a typo" in again.output
    assert again.saves == {}


AVERAGES = """
    class Averages(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            {}
    mortal_trainer.train(callbacks=[Averages()])"""
MANUAL = """
    class Manual(mortal_lightning.Net):
        automatic_optimization = False
        def training_step(self, batch):
            self.manual_backward(super().training_step(batch))
            self.optimizers().step()
    mortal_lightning.train(Manual, accumulate_grad_batches=1)"""
ZERO = """
    from torch.distributed.optim import ZeroRedundancyOptimizer
    class Zero(mortal_lightning.Net):
        def configure_optimizers(self):
            return ZeroRedundancyOptimizer(self.parameters(), torch.optim.Adam, lr=0.02)
    mortal_lightning.train(Zero)"""
NOISY = """
    class Noisy(mortal.Optimizer):
        def step(self, closure=None):
            torch.rand(1)
            super().step(closure)
    mortal_trainer.train(optimizer=Noisy)"""
SHARES_OUT = """
    class SharesOut(torch.optim.SGD):
        def step(self, closure=None):
            own = self.param_groups[0]["params"][mortal.rank()]
            self.state[own]["momentum"] = own.grad.clone()
            super().step(closure)
    mortal_trainer.train(optimizer=SharesOut)"""
KILL = "1 forward 3 SIGKILL"
DOUBTS = {
    "inside the optimizer's step": ("mortal_trainer.train()", "1 optimizer 3 a typo"),
    "failed inside the optimizer's": ("mortal_lightning.train()", "1 optimizer 3 a typo"),
    "ended for bad values": ("mortal_trainer.train()", "1 forward 3 the loss is NaN"),
    "may have spoilt": ("mortal_trainer.train()", "1 forward 3 CUDA error: uncorrectable ECC"),
    "are not finite": (
        """mortal_trainer.train(
            optimizer=lambda weights, lr: torch.optim.SGD(weights, 1e30), max_grad_norm=0)""",
        "1 forward 6 SIGKILL",
    ),
    "outside the optimizer's step": (AVERAGES.format("model.layers[0].bias.data.mul_(0.9)"), KILL),
    "Averages.copy holds state": (AVERAGES.format("self.copy = mortal.Layers()"), KILL),
    "Averages.is_late may stand for": (
        AVERAGES.format("self.is_late = state.global_step > 2"),
        "1 forward 6 SIGKILL",
    ),
    "freezes": (
        AVERAGES.format("model.layers[0].bias.requires_grad_(False)"),
        "1 logging 2 SIGKILL",
    ),
    "sharded": (ZERO, KILL),
    "differ in their weights or in their optimizers' state": (SHARES_OUT, KILL),
    "draws random numbers": (NOISY, KILL),
    "optimizes manually": (MANUAL, KILL),
}


@pytest.mark.parametrize("why", DOUBTS)
def test_a_save_that_might_not_be_exact_is_objected_to(job, why):
    source, die = DOUBTS[why]
    [objection] = job.run(source, ranks=2, die=die).objections
    assert why in objection


def test_half_a_save_is_neither_told_of_nor_left_under_its_name(job):
    source = """
        from transformers import TrainerState
        TrainerState.save_to_json = lambda *args: os.kill(os.getpid(), 9)
        mortal_trainer.train()"""
    broken = job.run(source, ranks=2, code=-9, DIE=KILL)
    assert [each["state"] for each in broken.all("rescue")].count("saving") == 1
    assert broken.saves == {}
    assert [path.suffix for path in broken.folder.glob("0/autosave/*/checkpoint-*")] == [".partial"]


def test_a_survivor_runs_its_exit_handlers_and_loses_nothing_that_it_wrote(job):
    source = """
        import atexit, gzip
        plain, packed = open("plain", "w"), gzip.open("packed", "wt")
        atexit.register(print, "handled", file=plain)
        print("written", file=packed)
        mortal_trainer.train()"""
    work = job.run(source, ranks=2, die=KILL).folder / "0/work"
    assert (work / "plain").read_text() == "handled\n"
    assert gzip.decompress((work / "packed").read_bytes()) == b"written\n"


STATEFUL = """
    class Loader:
        def __init__(self):
            self.rows, self.position = mortal.rows(64), 0
        def __len__(self):
            return 8
        def __iter__(self):
            return self
        def __next__(self):
            self.position += 1 + mortal.rank()
            return torch.stack([self.rows[(self.position * 4 + i) % 64] for i in range(4)])
        def state_dict(self):
            return {"position": self.position}
        def load_state_dict(self, state):
            self.position = state["position"]
    mortal_lightning.train(loader=Loader())"""
SCALED = """
    trainer = mortal_trainer.make()
    # It grows until a step overflows and is skipped.
    scaler = torch.amp.GradScaler("cpu", 2.0**121, growth_factor=4, growth_interval=1)
    trainer.accelerator.scaler, trainer.accelerator.native_amp = scaler, True
    trainer.accelerator.unscale_gradients = lambda: scaler.unscale_(trainer.optimizer.optimizer)
    trainer.accelerator.autocast_handler = None
    mortal_trainer.train(trainer)
    assert 0 < trainer.lr_scheduler.last_epoch < 12"""
SCALED_LIGHTNING = """
    from lightning.pytorch.plugins import MixedPrecision
    scaler = torch.amp.GradScaler("cpu", 2.0**121, growth_factor=4, growth_interval=1)
    mortal_lightning.train(plugins=[MixedPrecision("16-mixed", "cpu", scaler)])"""
SETS_UP = """
    class SetsUp(mortal_lightning.Net):
        def on_train_epoch_start(self):
            self.layers[2].p = self.current_epoch / 5
    mortal_lightning.train(SetsUp)"""
LORA = """
    import peft
    trainer = mortal_trainer.make()
    trainer.model = peft.get_peft_model(trainer.model, peft.LoraConfig(target_modules=["3"]))
    trainer.model_wrapped, trainer.optimizer = trainer.model, None
    mortal_trainer.train(trainer)"""
COLLECTION = """
    import torchmetrics
    class Collects(mortal_lightning.Net):
        def __init__(self):
            super().__init__()
            self.scores = torchmetrics.MetricCollection(
                [torchmetrics.ConfusionMatrix("multiclass", num_classes=300)])
        def validation_step(self, batch):
            super().validation_step(batch)
            self.scores.update(torch.tensor([1]), torch.tensor([2]))
        def on_validation_epoch_end(self):
            self.scores.reset()
    mortal_lightning.train(Collects)"""
VARIANTS = {
    "large metrics of the validation": COLLECTION,
    "LoRA": LORA,
    "a hook that sets each epoch up": SETS_UP,
    "stateful loader": STATEFUL,
    "loss scaler": SCALED,
    "Lightning's loss scaler": SCALED_LIGHTNING,
    "no accumulation": "mortal_trainer.train(gradient_accumulation_steps=1)",
    "workers": "mortal_trainer.train(dataloader_num_workers=1)",
    "Lightning's workers": "mortal_lightning.train(workers=1)",
    "own buffers": """mortal_trainer.train(ddp_broadcast_buffers=False,
        ddp_find_unused_parameters=False)""",
    "by epochs": """mortal_trainer.train(eval_strategy="epoch", save_strategy="epoch",
        load_best_model_at_end=True, save_total_limit=1)""",
    "validation within epochs": "mortal_lightning.train(val_check_interval=3)",
}


@slow
@pytest.mark.parametrize("step", [5, 7, 8])
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_kinds_of_state(job, variant, step):
    broken = job.run(VARIANTS[variant], die=f"0 backward {step} SIGKILL")
    job.assert_resumes(VARIANTS[variant], broken, {step - 1})


@slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_save_serves_another_number_of_ranks(job, ranks):
    broken = job.run("mortal_trainer.train(max_steps=12)", die="0 forward 6 SIGKILL")
    resumed = job.run("mortal_trainer.train(max_steps=12)", ranks, after=broken)
    assert [steps for _, _, steps, _ in resumed.witnessed("result")] == [[*range(1, 13)]] * ranks
    assert resumed.witnessed("first") == [5] * ranks


# Its logged loss is out of the hook's reach.
TRANSFORMERS_4 = """
    trainer = mortal_trainer.make(report_to=[])
    trainer.train()
    mortal.finish(trainer.model)"""
TRL = """
    import datasets, tokenizers, transformers, trl
    torch.manual_seed(0)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    words = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="a", pad_token="b")
    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)
    model = transformers.GPT2LMHeadModel(config)
    model.register_forward_hook(lambda *args: mortal.reach("backward"))
    data = datasets.Dataset.from_dict({"input_ids": torch.randint(16, (96, 6)).tolist()})
    args = trl.SFTConfig("out", max_steps=9, logging_steps=4, use_cpu=True, bf16=False)
    trainer = trl.SFTTrainer(
        model, args, train_dataset=data, processing_class=words, callbacks=[mortal_trainer.Diary()])
    trainer.train()
    mortal.finish(model, tokens=[log.get("num_tokens") for log in trainer.state.log_history])"""


@slow
@pytest.mark.parametrize("library", ["transformers4", "trl"])
def test_other_libraries(tmp_path, library):
    source = TRL if library == "trl" else TRANSFORMERS_4
    with forking_python(ROOT / ".deps/frameworks" / library / "site-packages") as python:
        job = Job(python, tmp_path)
        job.assert_resumes(source, job.run(source, die="0 backward 7 SIGKILL"), {6})
