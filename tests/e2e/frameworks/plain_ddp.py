import torch
import torch.distributed as dist
from witness import Witness

dist.init_process_group("gloo")
dtype = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
layer = torch.nn.Linear(4, 1)
witness = Witness(layer)
model = torch.nn.parallel.DistributedDataParallel(layer)
for _ in range(3):
    with torch.autocast("cpu", dtype):
        loss = model(torch.randn(8, 4)).square().mean()
    loss.backward()
    with torch.no_grad():
        layer.weight -= 0.1 * layer.weight.grad
witness.finish(model)
dist.destroy_process_group()
