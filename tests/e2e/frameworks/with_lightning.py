"""Takes the Trainer's arguments as a JSON object. PACKAGE names the package to import."""

import importlib
import json
import os
import sys

import torch
from torch.utils.data import DataLoader
from witness import Witness

pl = importlib.import_module(os.environ.get("PACKAGE", "lightning.pytorch"))


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return (self.layer(batch) - 1).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def train(seed=0, workers=0, shuffle=False, **arguments):
    torch.manual_seed(seed)
    model = Net()
    witness = Witness(model.layer)
    data = torch.randn(16, 4)
    defaults = {
        "max_epochs": 3,
        "default_root_dir": "out",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = pl.Trainer(**defaults | arguments)
    loader = DataLoader(data, batch_size=2, num_workers=workers, shuffle=shuffle)
    trainer.fit(model, loader, DataLoader(data, batch_size=8))
    witness.finish(model)
    return trainer


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]) if sys.argv[1:] else {})
