"""Rank 1 raises in the middle of DDP training, while rank 0 waits for it."""

import torch
import torch.distributed as dist

import rankrun

torch.manual_seed(0)
job = rankrun.init()
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
loss = model(torch.ones(2))
loss.backward()
print("loss", loss.item())
job.barrier()
if job.rank == 1:
    raise ValueError("the batch is empty")
model(torch.ones(2)).backward()
