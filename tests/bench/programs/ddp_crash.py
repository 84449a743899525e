"""DDP whose rank 1 is killed in each attempt but the last. It prints "EVENT ATTEMPT TIME" lines."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])


def announce(event: str) -> None:
    os.write(sys.stdout.fileno(), f"{event} {attempt} {time.monotonic()}\n".encode())


def train() -> None:
    layer = torch.nn.Linear(1, 1, bias=False)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    model(torch.tensor([dist.get_rank() + 1.0])).backward()
    if layer.weight.grad.item() != (dist.get_world_size() + 1) / 2:
        sys.exit("the gradient is not the average over the ranks")
    announce("running")
    dist.barrier()
    if attempt < int(os.environ["TORCHELASTIC_MAX_RESTARTS"]) and dist.get_rank() == 1:
        announce("crash")
        signal.raise_signal(signal.SIGKILL)
    dist.barrier()


dist.init_process_group("gloo")
train()
dist.destroy_process_group()
