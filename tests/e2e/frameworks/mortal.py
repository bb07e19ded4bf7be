"""What the scripts that lose a rank share. None of them knows of Muster.

With DIE="RANK PLACE STEP HOW", that rank ends there in the first attempt, or with ALWAYS in each.
"""

import hashlib
import os
import random
import signal

import numpy
import torch
from witness import rank, tell

step = 0


def reach(place):
    who, where, when, how = (os.environ.get("DIE") or "- - - -").split(maxsplit=3)
    is_spared = "MUSTER_RESUME_FROM" in os.environ or int(os.environ.get("MUSTER_ATTEMPT", 1)) > 1
    if (who, where, when) != (str(rank()), place, str(step)):
        return
    if is_spared and "ALWAYS" not in os.environ:
        return
    if how.startswith("SIG"):
        tell(dying=os.getpid())
        os.kill(os.getpid(), getattr(signal, how))
    else:
        raise ValueError(how)


class Optimizer(torch.optim.AdamW):
    def step(self, closure=None):
        def then_die():
            loss = closure() if closure else None
            reach("optimizer")
            return loss

        return super().step(then_die)


class Layers(torch.nn.Sequential):
    def __init__(self):
        nn = torch.nn
        super().__init__(
            nn.Linear(4, 32),
            nn.BatchNorm1d(32),
            nn.Dropout(0.3),
            nn.Linear(32, 32),
            nn.Linear(32, 1),
        )

    def loss(self, rows):
        reach("forward" if self.training else "evaluation")
        hidden = super().forward(rows)
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: reach("backward"))
        return (hidden - rows.sum(1, keepdim=True)).square().mean()


def rows(count):
    return list(torch.randn(count, 4, generator=torch.Generator().manual_seed(count)))


def augment(batch):
    """Draws from every generator, and a number of times that differs between the ranks."""
    batch = torch.stack(batch)
    for _ in range(1 + int((batch > 0).sum()) % 3):
        batch = batch + (torch.randn(batch.shape) + random.random() + numpy.random.rand()) / 10
    return batch


def finish(model, **facts):
    values = torch.cat([value.flatten().double() for value in model.state_dict().values()])
    tell(result=[hashlib.sha256(values.numpy().tobytes()).hexdigest(), *facts.values()])
