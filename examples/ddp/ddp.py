"""An ordinary torchrun script, which knows nothing of Muster. Both of these run it:

torchrun --nproc-per-node 2 ddp.py
muster run --procs 2 -- python ddp.py
"""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    torch.manual_seed(dist.get_rank())

    model = DistributedDataParallel(torch.nn.Linear(4, 1, bias=False).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    true_weights = torch.tensor([[1.0], [2.0], [3.0], [4.0]], device=device)
    for _ in range(100):
        inputs = torch.randn(32, 4, device=device)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs @ true_weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    learnt = [round(weight, 2) for weight in model.module.weight.flatten().tolist()]
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} on {device.type} learnt {learnt}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
