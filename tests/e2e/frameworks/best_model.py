"""Each step adds 1 to a weight whose best value is 2, and the best model is then loaded."""

import sys

import torch
from witness import tell


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": -self.weight.sum() if self.training else (self.weight - 2).square().sum()}


net, rows = Net(), [{"labels": torch.zeros(1)}] * 4
optimizer = torch.optim.SGD(net.parameters(), 1)
if sys.argv[1] == "trainer":
    from transformers import Trainer, TrainingArguments

    args = TrainingArguments(
        "out",
        num_train_epochs=5,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        report_to=[],
    )
    Trainer(net, args, train_dataset=rows, eval_dataset=rows, optimizers=(optimizer, None)).train()
else:
    import os

    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def validation_step(self, batch):
            self.log("loss", self.net(**batch)["loss"], sync_dist=True)

        def configure_optimizers(self):
            return optimizer

    saver = lightning.pytorch.callbacks.ModelCheckpoint("out", monitor="loss")
    trainer = lightning.Trainer(max_epochs=5, callbacks=[saver], devices=1)
    loader = torch.utils.data.DataLoader(rows, batch_size=4)
    trainer.fit(Module(), loader, loader)
    assert saver.best_model_path.startswith(os.getcwd()), "another node's folder is out of reach"
    trainer.validate(dataloaders=loader, ckpt_path="best")
tell(weight=net.weight.item())
