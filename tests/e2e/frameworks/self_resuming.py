"""Plain DDP that saves a folder with a shard for each rank, and loads the newest that it finds."""

import os
import shutil
import time
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file

STEPS, SAVE_EVERY = 10_000, 20

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), 0.001, momentum=0.9)
data = torch.Generator().manual_seed(rank)


def saves():
    return sorted(Path("saves").glob("step-*"), key=lambda folder: int(folder.name[5:]))


start = 0
if saves():
    state = torch.load(saves()[-1] / f"shard-{rank}.pt")
    net.load_state_dict(state["net"])
    optimizer.load_state_dict(state["optimizer"])
    data.set_state(state["data"])
    start = state["step"]
if rank == 0:
    print("starts at", start)

for step in range(start + 1, STEPS + 1):
    optimizer.zero_grad()
    (
        net(torch.randn(4, 8, generator=data)) - torch.randn(4, 1, generator=data)
    ).square().mean().backward()
    optimizer.step()
    if not os.path.exists(os.environ["HURRY"]):
        time.sleep(0.1)
    if step % SAVE_EVERY == 0:
        folder = Path(f"saves/step-{step}")
        folder.mkdir(parents=True, exist_ok=True)
        state = {"net": net.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"data": data.get_state(), "step": step}, folder / f"shard-{rank}.pt")
        dist.barrier()
        for old in saves()[:-2]:
            shutil.rmtree(old)

if rank == 0:
    save_file(net.state_dict(), "model.safetensors")
dist.barrier()
dist.destroy_process_group()
