"""One DDP function under rankrun.spawn and under torch's. Torch's hands both ranks the same weights to step."""

import json
import sys

import torch
import torch.distributed as dist

import rankrun


def train(rank, layer, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(4):
        optimizer.zero_grad()
        model(torch.tensor([rank + 1.0])).backward()
        # One at a time, so that the harm is the same on every run.
        for turn in range(2):
            if turn == rank:
                optimizer.step()
            dist.barrier()
    if rank == 0:
        print(json.dumps({"rank": rank, "weight": layer.weight.item()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    for name, spawn in (("rankrun", rankrun.spawn), ("torch", torch.multiprocessing.spawn)):
        layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(layer.weight)
        spawn(train, args=(layer, f"{sys.argv[1]}/{name}"), nprocs=2)
