"""Twelve steps in three epochs. Takes TrainingArguments as a JSON object."""

import json
import sys

import mortal
import torch
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from witness import tell


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mortal.Layers()

    def forward(self, rows, return_loss=True):
        return {"loss": self.layers.loss(rows)}


class Diary(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_step_begin(self, args, state, control, **kwargs):
        mortal.step = state.global_step + 1
        if not hasattr(mortal, "first"):
            mortal.first = mortal.step
            tell(first=mortal.step)

    def on_step_end(self, args, state, control, **kwargs):
        self.steps.append(state.global_step)
        if state.is_world_process_zero:
            torch.rand(1)  # As for a sample.

    def on_log(self, args, state, control, **kwargs):
        mortal.reach("logging")


class SavingTrainer(Trainer):
    def _save_rng_state(self, *args):
        mortal.reach("save")
        super()._save_rng_state(*args)


def collate(batch):
    return {"rows": mortal.augment(batch)}


def make(optimizer=mortal.Optimizer, callbacks=(), **arguments):
    torch.manual_seed(0)
    model = Model()
    defaults = {
        "output_dir": "out",
        "num_train_epochs": 3,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 2,
        "logging_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 3,
        "save_steps": 6,
        "metric_for_best_model": "loss",
        "remove_unused_columns": False,
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        "use_cpu": True,
    }
    args = TrainingArguments(**defaults | arguments)
    ranks = args.world_size
    return SavingTrainer(
        model,
        args,
        collate,
        mortal.rows(16 * args.gradient_accumulation_steps * ranks),
        mortal.rows(8 * ranks),
        callbacks=[Diary(), EarlyStoppingCallback(9), *callbacks],
        optimizers=(optimizer(model.parameters(), lr=0.02), None),
    )


def train(trainer=None, **arguments):
    trainer = trainer or make(**arguments)
    trainer.train()
    names = ("loss", "grad_norm", "learning_rate", "eval_loss", "train_loss")
    logs = [[log.get(name) for name in names] for log in trainer.state.log_history]
    diary = next(each for each in trainer.callback_handler.callbacks if isinstance(each, Diary))
    mortal.finish(trainer.model, logs=logs, steps=diary.steps, best=trainer.state.best_metric)


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]) if sys.argv[1:] else {})
