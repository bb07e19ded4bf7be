"""Fine-tunes DINOv2 on generated pictures of discs, squares, rings and crosses.

Muster tells Lightning the devices, the nodes and the precision.
"""

import argparse
import os
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForImageClassification

SHAPES = ["disc", "square", "ring", "cross"]
SIZE = 56


def draw(count: int) -> Any:
    """Each of a random size, place and colour, on noise."""
    labels = torch.arange(count) % len(SHAPES)
    radius, left, top = torch.rand(3, count, 1, 1)
    axis = torch.linspace(-1, 1, SIZE)
    x = ((axis[None, :] - 0.6 * left + 0.3) / (0.4 + 0.25 * radius)).abs()
    y = ((axis[:, None] - 0.6 * top + 0.3) / (0.4 + 0.25 * radius)).abs()
    distance, in_square = x.hypot(y), x.maximum(y) < 1
    outlines = [distance < 1, in_square, (distance - 0.8).abs() < 0.2]
    outlines.append(in_square & (x.minimum(y) < 0.25))
    masks = torch.stack(outlines)[labels, torch.arange(count), None]
    pictures = masks * (1 + torch.rand(count, 3, 1, 1)) + 0.1 * torch.randn(count, 3, SIZE, SIZE)
    return TensorDataset(pictures - 0.5, labels)


class Classifier(lightning.LightningModule):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForImageClassification.from_pretrained(
            name, id2label=dict(enumerate(SHAPES))
        ).train()
        self.model.base_model.embeddings.requires_grad_(False)

    def training_step(self, batch: Any) -> Any:
        loss = self.model(batch[0], labels=batch[1]).loss
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Any) -> None:
        is_right = self.model(batch[0]).logits.argmax(-1) == batch[1]
        self.log("accuracy", is_right.float().mean(), sync_dist=True)

    def configure_optimizers(self) -> Any:
        head = {"params": self.model.classifier.parameters(), "lr": 2e-3}
        return torch.optim.AdamW([{"params": self.model.base_model.parameters()}, head], lr=5e-6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()
    lightning.seed_everything(0)

    training, held_out = DataLoader(draw(160), batch_size=8), DataLoader(draw(48), batch_size=16)
    classifier = Classifier(options.model)
    trainer = lightning.Trainer(
        default_root_dir="out", max_epochs=options.epochs, logger=False, num_sanity_val_steps=0
    )
    trainer.fit(classifier, training, held_out)
    if trainer.is_global_zero:
        results = os.environ.get("MUSTER_OUTPUT_DIR", "out")
        classifier.model.save_pretrained(os.path.join(results, "model"))
        print(f"held-out accuracy: {trainer.callback_metrics['accuracy']:.2f}")


if __name__ == "__main__":
    main()
