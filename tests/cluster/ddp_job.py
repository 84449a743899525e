"""A plain DDP job whose result depends on every rank. With --crash, the last rank is killed in the first attempt."""

import hashlib
import os
import signal
import socket
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
torch.manual_seed(rank)
model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(10):
    if "--crash" in sys.argv and (attempt, rank, step) == (0, size - 1, 5):
        print("crashing")
        os.kill(os.getpid(), signal.SIGKILL)
    inputs = torch.randn(16, 8)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True)).backward()
    optimizer.step()

weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
print(f"rank {rank} of {size} on {socket.gethostname()}: {hashlib.sha256(repr(weights).encode()).hexdigest()}")
dist.barrier()
dist.destroy_process_group()
