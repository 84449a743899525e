"""Trains twice with DDP, each time in a process group of its own."""

import torch
import torch._dynamo  # imported after init_process_group, it would keep the first group for good
import torch.distributed as dist

import rankrun

torch.manual_seed(0)
job = rankrun.init()


def train():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        loss = model(torch.randn(8, 4) + job.rank).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print("loss", loss.item())


for _ in range(2):
    dist.init_process_group("gloo")
    train()
    job.barrier()
    dist.destroy_process_group()
    job.barrier()  # or a rank could reach the old store
