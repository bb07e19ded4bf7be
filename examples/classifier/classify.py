"""Fine-tunes a text classifier on a CSV file with the columns `text` and `label`.

tickets.csv is made up, model-written and model-labelled.
"""

import argparse
import csv
import os
import random
from typing import Any

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)


def accuracy(result: Any) -> dict[str, float]:
    return {"accuracy": float((result.predictions.argmax(-1) == result.label_ids).mean())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--data", default="tickets.csv")
    parser.add_argument("--epochs", type=float, default=6)
    options = parser.parse_args()
    set_seed(0)

    with open(options.data, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    random.shuffle(rows)
    labels = sorted({row["label"] for row in rows})
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    examples = [
        {**tokenizer(row["text"], truncation=True), "label": labels.index(row["label"])}
        for row in rows
    ]
    held_out = len(examples) // 4

    # Trainer takes its precision from Muster by itself. In fp32 the activations are twice as
    # large, so this recomputes them, and the same batch fits a card without 16-bit arithmetic.
    is_fp32 = os.environ.get("MUSTER_PRECISION", "fp32") == "fp32"
    trainer = Trainer(
        model=AutoModelForSequenceClassification.from_pretrained(
            options.model, id2label=dict(enumerate(labels))
        ),
        args=TrainingArguments(
            output_dir="out",
            gradient_checkpointing=is_fp32,
            num_train_epochs=options.epochs,
            learning_rate=1e-4,
            logging_steps=10,
            save_total_limit=1,
            ddp_find_unused_parameters=False,
        ),
        train_dataset=examples[held_out:],
        eval_dataset=examples[:held_out],
        processing_class=tokenizer,
        compute_metrics=accuracy,
    )
    trainer.train()
    score = trainer.evaluate()["eval_accuracy"]
    trainer.save_model(os.path.join(os.environ.get("MUSTER_OUTPUT_DIR", "out"), "model"))
    if trainer.is_world_process_zero():
        print(f"gradient checkpointing: {trainer.model.is_gradient_checkpointing}")
        print(f"held-out accuracy: {score:.2f}")


if __name__ == "__main__":
    main()
