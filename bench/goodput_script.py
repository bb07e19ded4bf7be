"""An ordinary Trainer script, which knows nothing of Muster. Its ranks note when each step ends.

Usage: goodput_script.py NOTES_FOLDER SAVE_STEPS
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Notes(TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        with Path(sys.argv[1], f"rank-{args.process_index}").open("a") as notes:
            notes.write(f"{state.global_step} {time.time()} {os.getpid()}\n")


def main() -> None:
    # Several CPU ranks resume with map_location="cpu:0". Only Muster's hook would mend that.
    torch.serialization.register_package(
        16, lambda storage: None, lambda storage, at: storage if at.startswith("cpu:") else None
    )
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=1024, n_positions=64, n_embd=128, n_layer=4, n_head=4)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(1024, (4096, 64))]
    args = TrainingArguments(
        "out",
        max_steps=10**6,
        per_device_train_batch_size=8,
        save_steps=int(sys.argv[2]),
        save_total_limit=2,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=rows, callbacks=[Notes()])
    # Trainer writes this file last, and a kill may cut it short.
    states = [each for each in Path("out").glob("*/trainer_state.json") if each.stat().st_size]
    newest = max(states, key=lambda state: state.stat().st_mtime, default=None)
    trainer.train(resume_from_checkpoint=str(newest.parent) if newest else None)


if __name__ == "__main__":
    main()
