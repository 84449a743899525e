"""A DDP script as written for torchrun. With --crash, rank 1 dies in the middle of the first attempt."""

import json
import os
import signal
import sys

import torch
import torch.distributed as dist

# The one thing that the fork start method asks of a script.
if "--fork-here" in sys.argv:
    import rankrun

    rankrun.init()

dist.init_process_group("gloo")
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
layer = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(layer.weight)
model = torch.nn.parallel.DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
for step in range(4):
    if "--crash" in sys.argv and (attempt, step, dist.get_rank()) == (0, 2, 1):
        signal.raise_signal(signal.SIGKILL)
    optimizer.zero_grad()
    model(torch.tensor([dist.get_rank() + 1.0])).backward()
    optimizer.step()
print(json.dumps({"rank": dist.get_rank(), "attempt": attempt, "weight": layer.weight.item()}))
dist.destroy_process_group()
