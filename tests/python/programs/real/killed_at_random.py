"""Trains under DDP or FSDP2, with AdamW, a scheduler and dropout. The given number of attempts are killed at seeded
moments. The last then trains again from the start, undisturbed, and compares the weights."""

import hashlib
import os
import random
import signal
import sys
import threading

import torch
import torch.distributed as dist
from torch import nn

import rankrun

STEPS = 40
method, kills = sys.argv[1], int(sys.argv[2])
job = rankrun.init()
dist.init_process_group("gloo")


def train(keeps):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 33), nn.LayerNorm(33), nn.Dropout(), nn.Linear(33, 3))
    if method == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
        model(torch.zeros(1, 8)).sum().backward()  # as the manual advises
    else:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (job.world_size,)))
    torch.manual_seed(job.rank)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [10, 25])
    stateful = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    first_step = 1
    if keeps and (kept := job.restore()):
        for name, each in stateful.items():
            each.load_state_dict((kept.common if method == "ddp" else kept.own)[name])
        torch.set_rng_state(kept.own["rng"])
        first_step = kept.step + 1
    moments = random.Random(job.restart_count)
    is_victim = keeps and job.restart_count < kills and moments.randrange(job.world_size) == job.rank
    last_step = first_step + moments.randrange(2, 8)
    for step in range(first_step, STEPS + 1):
        if is_victim and step == last_step:
            threading.Timer(moments.random() * 0.005, os.kill, (os.getpid(), signal.SIGKILL)).start()
        if is_victim and step == last_step + 3:
            signal.pause()
        optimizer.zero_grad()
        (model(torch.randn(16, 8)) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        state, own = {name: each.state_dict() for name, each in stateful.items()}, {"rng": torch.get_rng_state()}
        if keeps:
            job.keep(step, *((state, own) if method == "ddp" else (None, state | own)))
    shards = [each.detach() if method == "ddp" else each.detach().to_local() for each in model.parameters()]
    return first_step, hashlib.sha256(b"".join(shard.numpy().tobytes() for shard in shards)).hexdigest()


resumed_at, digest = train(keeps=True)
print("resumed at", resumed_at, "same" if digest == train(keeps=False)[1] else "different")
if method == "fsdp":
    sharded = dist.tensor.distribute_tensor(torch.ones(4), dist.init_device_mesh("cpu", (2,)), [dist.tensor.Shard(0)])
    try:
        job.keep(99, {"w": sharded})
    except rankrun.InvalidError as error:
        print(error)
dist.destroy_process_group()
