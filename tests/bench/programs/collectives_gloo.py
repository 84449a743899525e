"""Times Gloo's barrier and allreduce, with the arguments and the output of collectives.c."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

BATCH_COUNT = 3
BATCH_S = 0.02


def time_batch_s(call: Callable[[], object], count: int) -> float:
    dist.barrier()
    start_s = time.monotonic()
    for _ in range(count):
        call()
    slowest_s = torch.tensor(time.monotonic() - start_s)
    dist.all_reduce(slowest_s, dist.ReduceOp.MAX)
    return slowest_s.item()


def measure(name: str, call: Callable[[], object]) -> None:
    count = 1
    while time_batch_s(call, count) < BATCH_S:
        count *= 2
    median_s = statistics.median(time_batch_s(call, count) for _ in range(BATCH_COUNT))
    if dist.get_rank() == 0:
        print(name, median_s / count * 1e6)


def measure_allreduce(size_bytes: int) -> None:
    data = torch.full((size_bytes // 4,), dist.get_rank() + 1.0)
    dist.all_reduce(data)
    if not data.eq(sum(range(dist.get_world_size() + 1))).all():
        sys.exit("allreduce gave a wrong sum")
    data.zero_()  # sums of zeros stay finite
    measure(f"allreduce {size_bytes}", lambda: dist.all_reduce(data))


dist.init_process_group("gloo")
measure("barrier 0", dist.barrier)
for argument in sys.argv[1:]:
    measure_allreduce(int(argument))
dist.destroy_process_group()
