"""Ten steps of DDP, as written for torchrun. Each rank prints its rank and the weight that it ends with."""

import sys

import torch
import torch.distributed as dist


def train() -> float:
    layer = torch.nn.Linear(64, 64, bias=False)
    torch.nn.init.zeros_(layer.weight)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.full((64,), dist.get_rank() + 1.0)).sum().backward()
        optimizer.step()
    return layer.weight.mean().item()


dist.init_process_group("gloo")
sys.stdout.write(f"{dist.get_rank()} {train()}\n")
dist.destroy_process_group()
