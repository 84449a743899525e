"""DDP training that loses at most one step to a crash, and goes on from disk in a later job.

    rankrun -n 2 --max-restarts 3 --keep-dir state resilient.py --crash-at 40

It ends with the same weights, bit for bit, however often it is killed or stopped.
"""

import argparse
import hashlib
import os
import signal

import torch
import torch.distributed as dist
from torch import nn

import rankrun

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--crash-at", type=int, nargs="*", default=[], help="the step at which each attempt is killed")
arguments = parser.parse_args()

job = rankrun.init()
dist.init_process_group("gloo")
torch.manual_seed(job.rank)
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=30, gamma=0.5)
stateful = {"model": model, "optimizer": optimizer, "scheduler": scheduler}

# DDP adds its first gradients up in another order than all later ones, which with three ranks changes the rounding.
model(torch.zeros(1, 16)).sum().backward()

first_step = 1
if kept := job.restore():
    for name, each in stateful.items():
        each.load_state_dict(kept.common[name])
    torch.set_rng_state(kept.own["rng"])
    first_step = kept.step + 1
    del kept  # its memory is freed once nothing uses it
print(f"rank {job.rank} starts at step {first_step}")

for step in range(first_step, arguments.steps + 1):
    inputs = torch.randn(32, 16)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True)).backward()
    if job.rank == job.world_size - 1 and arguments.crash_at[job.restart_count :][:1] == [step]:
        os.kill(os.getpid(), signal.SIGKILL)
    optimizer.step()
    scheduler.step()
    common = {name: each.state_dict() for name, each in stateful.items()}
    job.keep(step, common=common, own={"rng": torch.get_rng_state()})

weights = nn.utils.parameters_to_vector(model.parameters()).detach()
print(f"rank {job.rank} ends with weights {hashlib.sha256(weights.numpy()).hexdigest()[:16]}")
dist.destroy_process_group()
