"""Runs one case at a limit of the process, and prints what it saw as JSON."""

import contextlib
import ctypes
import json
import mmap
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from workers import LARGE, count_buffer_mappings, sample, shared_tensors

import rankrun

FORK = rankrun.multiprocessing.get_context("fork")


def give_up_privileges():
    header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0


def count_mappings():
    return Path("/proc/self/maps").read_text().count("\n")


class Filled(torch.utils.data.Dataset):
    def __init__(self, count, length):
        self.count, self.length = count, length

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.full((self.length,), index, dtype=torch.int32)


def loader(count, length, context=FORK, **options):
    return DataLoader(Filled(count, length), num_workers=1, multiprocessing_context=context, **options)


def keep_batches(count):
    before = count_mappings()
    kept = list(loader(int(count), 1100, prefetch_factor=16))
    wrong = sum(batch[0, 0].item() != index or batch[0, -1].item() != index for index, batch in enumerate(kept))
    return {"count": len(kept), "wrong": wrong, "new_mappings": count_mappings() - before}


def large_batches():
    batches = loader(3, 16 << 20, persistent_workers=True)
    kept = list(batches)
    seen = {"values": [batch.min().item() for batch in kept], "buffers_held": count_buffer_mappings()}
    del kept
    worker_maps = Path(f"/proc/{FORK.active_children()[0].pid}/maps")
    deadline = time.monotonic() + 60
    while (left := worker_maps.read_text().count("memfd:rankrun")) and time.monotonic() < deadline:
        time.sleep(0.1)
    seen["buffers_left"] = left + count_buffer_mappings()
    return seen | {"torchs_error": error_of(lambda: list(loader(1, 16 << 20, "fork")))}


def stream_batches(count):
    def used_bytes():
        pids = [os.getpid(), *(child.pid for child in FORK.active_children())]
        return sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) * mmap.PAGESIZE

    count, sizes = int(count), []
    for number, _ in enumerate(loader(count, 1100, prefetch_factor=16), 1):
        if number in (count // 4, count - 100):
            sizes.append(used_bytes())
    return {"count": number, "growth_bytes": sizes[1] - sizes[0]}


def backlog():
    """Each of three queues could hold most of the descriptors that this user may have in flight."""
    queues = [FORK.Queue() for _ in range(3)]
    for number in range(1500):
        queues[number // 500].put(torch.full((1 << 12,), number))
    values = [[queue.get().unique().item() for _ in range(500)] for queue in reversed(queues)]
    return {"values": [value for some in reversed(values) for value in some]}


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("it did not fail")


def at_a_limit(exhausted):
    """Gets two items, the first of them at the limit and then again."""
    items = FORK.SimpleQueue()
    for value in (1.0, 2.0):
        items.put([torch.full((16 * LARGE,), value), torch.ones(1)])
    with exhausted:
        errors = [error_of(items.get) for _ in range(2)]
    assert all(error.startswith("LimitError") for error in errors) and not items.empty()
    return {"errors": errors, "values": [items.get()[0].unique().item() for _ in range(2)]}


@contextlib.contextmanager
def all_taken(take):
    with contextlib.ExitStack() as taken:
        with contextlib.suppress(OSError):
            while True:
                taken.enter_context(take())
        yield


def no_descriptors():
    return at_a_limit(all_taken(lambda: open(os.devnull)))


def no_mappings():
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 1 << 20:
        return {"skipped": "vm.max_map_count is too high to reach"}
    spare_heap = [bytearray(400) for _ in range(200_000)][::100]  # since Python cannot map more either
    return at_a_limit(all_taken(lambda: mmap.mmap(-1, 1))) | {"spare": len(spare_heap)}


@contextlib.contextmanager
def little_address_space():
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (16 << 20), resource.RLIM_INFINITY))
    yield
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def no_memory():
    seen, items, tensor = at_a_limit(little_address_space()), FORK.Queue(), torch.ones(64 * LARGE)
    with little_address_space():
        seen["errors"].append(error_of(lambda: items.put(tensor)))
    assert items.qsize() == 0
    return seen


def in_pools():
    """The call fails, and the next one works."""
    with FORK.Pool(1) as pool:
        held = shared_tensors(150)
        errors = [error_of(lambda: pool.apply(shared_tensors, (150,)))]
        pool.apply(exec, ("import workers; workers.held = workers.shared_tensors(150)",))
        errors.append(error_of(lambda: pool.map(len, [held])))
        held.clear()
        values = [pool.apply(sample)[2].max().item()]
    tensor = torch.ones(64 * LARGE)
    with ProcessPoolExecutor(1, mp_context=FORK) as executor:
        executor.submit(sample).result()
        with little_address_space():
            errors.append(error_of(executor.submit(len, tensor).result))
        values.append(executor.submit(len, tensor[:2]).result())
    return {"errors": errors, "values": values}


def torchs_errors():
    items = torch.multiprocessing.get_context("fork").Queue()
    if os.fork() == 0:
        from multiprocessing import resource_sharer

        items.put(torch.ones(1))
        items.close()
        items.join_thread()
        resource_sharer.stop()
        os._exit(0)
    os.wait()
    return {"errors": [error_of(items.get), error_of(lambda: list(loader(300, 1, "fork", timeout=60)))]}


if __name__ == "__main__":
    torch.set_num_threads(1)
    give_up_privileges()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    print(json.dumps({"rank": 0, **globals()[sys.argv[1]](*sys.argv[2:])}))
