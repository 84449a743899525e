"""Times tensors on their way from rank 0 to rank 1, through rankrun and through torch.multiprocessing.Queue.

It runs under the fork start method, so that the same two processes have both, and take turns with them. The arguments
are the number of rounds and the size of a large tensor in bytes. It prints "WAY WORK SECONDS" lines.
"""

import sys
import time
from collections.abc import Mapping
from typing import Any

import torch
import torch.multiprocessing

import rankrun

SMALL_BYTES = 4096
WAYS = ["rankrun", "file_descriptor", "file_system"]  # the last two are the Queue's sharing strategies

queue = torch.multiprocessing.get_context("fork").Queue()
job = rankrun.init()


def make_tensors(count: int, size_bytes: int) -> dict[str, torch.Tensor]:
    return {f"t{i}": torch.full((size_bytes // 4,), i + 1.0) for i in range(count)}


def use(way: str) -> None:
    if way != "rankrun":
        torch.multiprocessing.set_sharing_strategy(way)


def transfer(way: str, work: str, tensors: Mapping[str, Any], policy: str | None) -> None:
    """Rank 1 passes what it expects. With a `policy`, it reads nothing until the clock has stopped."""
    use(way)
    job.barrier()
    start_s = time.monotonic()
    if job.rank == 1:
        received = job.recv(source=0).torch() if way == "rankrun" else queue.get()
        if policy is None:
            for tensor in received.values():
                tensor.sum()
    elif way == "rankrun":
        job.send(tensors, to=1, policy=policy)
    else:
        queue.put(tensors)
    job.barrier()

    if job.rank == 0:
        print(way, work, time.monotonic() - start_s)
        return
    # Reading all of a tensor would empty the caches, and make the next untouched one seem to depend on its size.
    part = slice(None) if policy is None else slice(-16, None)
    if set(received) != set(tensors) or not all(received[name][part].equal(tensors[name][part]) for name in tensors):
        sys.exit(f"{way} delivered wrong values for {work}")


def send_fresh(work: str, rounds: int, count: int, size_bytes: int) -> None:
    for _ in range(rounds):
        for way in WAYS:
            transfer(way, work, make_tensors(count, size_bytes), policy=None)


def make_shareable(way: str, size_bytes: int, policy: str) -> Mapping[str, Any]:
    tensors = make_tensors(1, size_bytes)
    if job.rank == 1:
        return tensors
    if way == "rankrun":
        return rankrun.Bundle(tensors, policy=policy)
    use(way)
    return {name: tensor.share_memory_() for name, tensor in tensors.items()}


def send_untouched(policy: str, rounds: int, sizes_bytes: dict[str, int]) -> None:
    ways = WAYS if policy == "shared" else ["rankrun"]  # a Queue can only share
    bundles = {(way, name): make_shareable(way, size, policy) for way in ways for name, size in sizes_bytes.items()}
    for _ in range(rounds):
        for (way, name), tensors in bundles.items():
            transfer(way, "rehearsal", tensors, policy)  # or it would pay for the caches that the last one left
            transfer(way, f"{policy}-{name}", tensors, policy)


def main(rounds: int, large_bytes: int) -> None:
    send_fresh("many", rounds, 100, SMALL_BYTES)
    send_fresh("large", rounds, 1, large_bytes)
    for policy in ("readonly", "shared"):
        send_untouched(policy, rounds, {"small": SMALL_BYTES, "large": large_bytes})


main(int(sys.argv[1]), int(sys.argv[2]))
