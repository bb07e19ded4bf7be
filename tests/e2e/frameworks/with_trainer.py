"""Takes TrainingArguments as a JSON object."""

import json
import sys

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
from witness import Witness


def make(seed=0, callbacks=None, **arguments):
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=16,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
    )
    model = BertForSequenceClassification(config)
    data = [{"input_ids": torch.randint(16, (6,)), "labels": i % 2} for i in range(16)]
    defaults = {
        "output_dir": "out",
        "max_steps": 10,
        "per_device_train_batch_size": 2,
        "learning_rate": 0.01,
        "logging_steps": 2,
        "save_strategy": "no",
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
    }
    args = TrainingArguments(**defaults | arguments)
    trainer = Trainer(model, args, train_dataset=data, eval_dataset=data, callbacks=callbacks)
    return trainer, Witness(model.classifier)


def train(**arguments):
    trainer, witness = make(**arguments)
    trainer.train()
    witness.finish(trainer.model)


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]) if sys.argv[1:] else {})
