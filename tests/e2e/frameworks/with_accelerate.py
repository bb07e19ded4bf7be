import torch
from accelerate import Accelerator
from witness import Witness

accelerator = Accelerator()
model = torch.nn.Sequential(torch.nn.Linear(4, 1))
witness = Witness(model[0])
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
for _ in range(3):
    accelerator.backward(model(torch.randn(8, 4)).square().mean())
    optimizer.step()
    optimizer.zero_grad()
witness.finish(model)
accelerator.end_training()
