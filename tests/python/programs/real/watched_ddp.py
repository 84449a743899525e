"""A DDP job that knows nothing of rankrun. The first argument names what it does."""

import datetime
import os
import select
import sys
import time

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])


def train(steps=None):
    """Without a number of steps, rank 0 is late, and then the job runs until there is input."""
    if RANK == 0 and not steps:
        print("started", flush=True)
        time.sleep(0.5)
    dist.init_process_group("gloo")
    torch.manual_seed(RANK)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Dropout())
    )
    optimizer = torch.optim.AdamW(model.parameters())
    step, is_last = 0, torch.zeros(1)
    while not is_last:
        optimizer.zero_grad()
        (model(torch.randn(256, 256)) - 1).square().mean().backward()
        optimizer.step()
        step += 1
        is_last[0] = step == int(steps) if steps else bool(select.select([sys.stdin], [], [], 0)[0])
        dist.broadcast(is_last, 0)
    if RANK == 0:
        print(step, sum(parameter.double().sum() for parameter in model.parameters()).item().hex())


class Endless(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        time.sleep(600)


def time_out():
    dist.init_process_group("gloo")
    impatient = dist.new_group(timeout=datetime.timedelta(seconds=3))
    if RANK == 1:
        next(iter(torch.utils.data.DataLoader(Endless(), num_workers=1, multiprocessing_context="fork")))
    dist.all_reduce(torch.ones(1), group=impatient)


def debug():
    dist.init_process_group("gloo")
    dist.breakpoint(rank=1)


globals()[sys.argv[1]](*sys.argv[2:])
dist.destroy_process_group()
