"""Trains a head over a frozen base with DDP, and reports how much of the base each rank has copied."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import rankrun


def build():
    model = nn.ModuleDict({"base": nn.Linear(512, 512), "norm": nn.BatchNorm1d(512), "head": nn.Linear(512, 1)})
    model.base.register_buffer("table", torch.ones(512, 512))
    return model


def copied_kib(address):
    """How much of the mapping at that address this process has made its own by writing."""
    inside = False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        label, value, *_ = line.split() * 2
        if not label.endswith(":"):
            start, end = (int(bound, 16) for bound in label.split("-"))
            inside = start <= address < end
        elif inside and label == "Anonymous:":
            return int(value)


if __name__ == "__main__":
    job = rankrun.init()
    parts = job.model().load_into(build())
    # Wrapped after loading, so that no name is the checkpoint's.
    model = nn.Sequential(*parts.values())
    if job.rank == 2:
        with pytest.raises(rankrun.InvalidError, match=r'"0\.weight" is trainable but shared'):
            rankrun.prepare_ddp(model)
    parts.base.requires_grad_(False)

    dist.init_process_group("gloo")
    ddp = nn.parallel.DistributedDataParallel(rankrun.prepare_ddp(model))
    optimizer = torch.optim.SGD(parts.head.parameters(), lr=0.1)
    ddp(torch.randn(4, 512) + job.rank).square().sum().backward()
    optimizer.step()
    ddp.eval()(torch.ones(1, 512))
    report = {
        "rank": job.rank,
        "copied_kib": copied_kib(parts.base.weight.data_ptr()),
        "head": parts.head.weight.sum().item(),
        "mean": parts.norm.running_mean.sum().item(),
    }
    print(json.dumps(report))
    dist.destroy_process_group()
