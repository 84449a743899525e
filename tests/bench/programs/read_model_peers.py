"""Gets a model to ranks in PyTorch's ways, and has each read it all. Starting the ranks is left off the clock.

The arguments are the file, the number of ranks and the ways. It prints "WAY SUM SECONDS" for each rank.
"""

import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing
from checksum import checksum
from safetensors.torch import load_file

context = torch.multiprocessing.get_context("fork")


def rank_main(way: str, path: Path, barrier: Any, inbox: Any, results: Any) -> None:
    barrier.wait()
    message = inbox.get()
    tensors = load_file(path) if way == "load_file" else message
    if way == "clone":
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    results.put((checksum(tensors), time.monotonic()))
    barrier.wait()


def measure(way: str, path: Path, rank_count: int) -> None:
    barrier, results = context.Barrier(rank_count + 1), context.SimpleQueue()
    inboxes = [context.SimpleQueue() for _ in range(rank_count)]
    ranks = [
        context.Process(target=rank_main, args=(way, path, barrier, inbox, results), daemon=True) for inbox in inboxes
    ]
    for rank in ranks:
        rank.start()
    barrier.wait()
    start_s = time.monotonic()
    # A queue pickles tensors as mp.spawn pickles its arguments: it moves them into shared memory, once.
    tensors = None if way == "load_file" else load_file(path)
    for inbox in inboxes:
        inbox.put(tensors)
    for total, end_s in [results.get() for _ in ranks]:
        print(way, total, end_s - start_s, flush=True)
    barrier.wait()
    for rank in ranks:
        rank.join()


def main(path: Path, rank_count: int, ways: list[str]) -> None:
    torch.set_num_threads(1)
    for way in ways:
        measure(way, path, rank_count)


main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
