"""Reads each batch of a DataLoader, under rankrun's context and under each of torch's sharing strategies, in turn.

    loader.py ROUNDS small|large BATCH_COUNT

For each epoch it prints the way, and the seconds for one batch once the workers are running. The samples are slices of
tensors that exist already, so that the time is that of collating them and handing them over.
"""

import sys
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

import rankrun

WAYS = ["rankrun", "file_descriptor", "file_system"]
WARM_UP_BATCHES = 8

rounds, size, batch_count = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
batch_size, shapes = {"small": (4, [(128,)] * 16), "large": (64, [(3, 224, 224)])}[size]
torch.set_num_threads(1)
data = TensorDataset(*(torch.ones(batch_size, *shape) for shape in shapes))
total = sum(tensor.numel() for tensor in data.tensors)


def seconds_per_batch(way: str) -> float:
    if way != "rankrun":
        torch.multiprocessing.set_sharing_strategy(way)
    context = rankrun.multiprocessing.get_context("fork") if way == "rankrun" else "fork"
    indices = [range(batch_size)] * (WARM_UP_BATCHES + batch_count)
    loader = DataLoader(data, batch_sampler=indices, num_workers=2, multiprocessing_context=context)
    times_s = []
    for batch in loader:
        assert sum(tensor.sum().item() for tensor in batch) == total
        times_s.append(time.monotonic())
    return (times_s[-1] - times_s[WARM_UP_BATCHES - 1]) / batch_count


for _ in range(rounds):
    for way in WAYS:
        print(way, seconds_per_batch(way), flush=True)
