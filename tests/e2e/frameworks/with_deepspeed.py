import argparse
import os

import deepspeed
import torch
from witness import Witness

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, required=True)
parser.add_argument("--steps", type=int, required=True)
args = parser.parse_args()
assert args.local_rank == int(os.environ["LOCAL_RANK"])

model = torch.nn.Linear(4, 1)
witness = Witness(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
config = {"train_micro_batch_size_per_gpu": 8, "bf16": {"enabled": True}}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
for _ in range(args.steps):
    engine.backward(engine(torch.randn(8, 4).bfloat16()).square().mean())
    engine.step()
witness.finish(model.float())
