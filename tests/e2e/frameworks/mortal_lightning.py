"""Twelve steps in three epochs. Takes the Trainer's arguments as a JSON object."""

import json
import os
import sys

import lightning.pytorch as pl
import mortal
import torch
import torchmetrics
from torch.utils.data import DataLoader
from witness import tell


class Net(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = mortal.Layers()
        self.mean = torchmetrics.MeanMetric()
        self.epochs = []

    def on_train_batch_start(self, batch, batch_idx):
        mortal.step = self.global_step + 1
        if not hasattr(mortal, "first"):
            mortal.first = mortal.step
            tell(first=mortal.step)

    def training_step(self, batch):
        loss = self.layers.loss(batch)
        self.mean(loss)
        self.log("loss", loss, on_step=True, on_epoch=True, sync_dist=True)
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss

    def on_train_batch_end(self, outputs, batch, batch_idx):
        if self.global_step == mortal.step:
            mortal.reach("logging")

    def validation_step(self, batch):
        self.log("val_loss", self.layers.loss(batch), sync_dist=True)

    def on_train_epoch_end(self):
        metrics = self.trainer.callback_metrics
        self.epochs.append([float(metrics[name]) for name in ("loss_epoch", "mean", "val_loss")])

    def on_save_checkpoint(self, checkpoint):
        mortal.reach("save")

    def configure_optimizers(self):
        optimizer = mortal.Optimizer(self.parameters(), lr=0.02)
        schedulers = torch.optim.lr_scheduler
        # It finds every epoch after the first too little of an improvement.
        plateau = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.99)
        return [optimizer], [
            {"scheduler": schedulers.ExponentialLR(optimizer, 0.95), "interval": "step"},
            {"scheduler": plateau, "monitor": "val_loss"},
        ]


def train(model=Net, loader=None, workers=0, callbacks=(), **arguments):
    pl.seed_everything(0, workers=False, verbose=False)
    model = model()
    best = pl.callbacks.ModelCheckpoint("out", monitor="val_loss")
    defaults = {
        "max_epochs": 3,
        "accumulate_grad_batches": 2,
        "accelerator": "cpu",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "callbacks": [best, pl.callbacks.EarlyStopping("val_loss", patience=9), *callbacks],
    }
    trainer = pl.Trainer(**defaults | arguments)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    data = mortal.rows(16 * trainer.accumulate_grad_batches * ranks)
    loader = loader or DataLoader(data, 4, True, num_workers=workers, collate_fn=mortal.augment)
    trainer.fit(model, loader, DataLoader(mortal.rows(8 * ranks), 4, collate_fn=mortal.augment))
    mortal.finish(model, epochs=model.epochs, best=float(best.best_model_score))


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]) if sys.argv[1:] else {})
