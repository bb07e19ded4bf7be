"""Trains for 40 steps with the framework that it is given. From step 20 on, fp16 overflows."""

import os
import sys
from pathlib import Path

import torch

STEPS = 40


class Net(torch.nn.Module):
    """Each step that is not skipped adds 1 to `count`."""

    def __init__(self):
        super().__init__()
        self.count = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, labels=None):
        size = 1e6 if self.count.item() >= 20 else 1
        product = torch.nn.functional.linear(x * size, torch.ones(1, 1)).float()
        return {"loss": (product * 0).sum() - self.count.sum()}


net = Net()
rows = [{"x": torch.ones(1), "labels": torch.zeros(1)}] * STEPS
optimizer = torch.optim.SGD(net.parameters(), 1)
# The loss is NaN only if the product is infinite, and its gradient must be so too.
net.register_forward_hook(
    lambda net, inputs, out: {"loss": out["loss"] + 0 * (out["loss"].detach() * net.count).sum()}
)

if sys.argv[1] == "trainer":
    from transformers import Trainer, TrainingArguments

    args = TrainingArguments(
        "out",
        max_steps=STEPS,
        save_steps=2,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        disable_tqdm=True,
    )
    Trainer(net, args, train_dataset=rows, optimizers=(optimizer, None)).train()
elif sys.argv[1] == "lightning":
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch):
            return self.net(batch["x"])["loss"]

        def configure_optimizers(self):
            return optimizer

    saver = lightning.pytorch.callbacks.ModelCheckpoint("out", every_n_train_steps=1)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[saver], enable_progress_bar=False)
    trainer.fit(Module(), torch.utils.data.DataLoader(rows))
elif sys.argv[1] == "accelerate":
    from accelerate import Accelerator

    accelerator = Accelerator()
    model, optimizer = accelerator.prepare(net, optimizer)
    for row in rows:
        optimizer.zero_grad()
        accelerator.backward(model(row["x"])["loss"])
        optimizer.step()
else:
    scaler, file, start = torch.amp.GradScaler(), Path("out/state.pt"), 0
    if file.exists():
        start, weights = torch.load(file)
        net.load_state_dict(weights)
    print("starts at", start)
    for step in range(start, STEPS):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = net(rows[step]["x"])["loss"]
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        os.makedirs("out", exist_ok=True)
        torch.save((step + 1, net.state_dict()), file)
print("took", int(net.count.item()), "steps")
