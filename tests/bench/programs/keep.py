"""Times keeping and restoring a state, in turn with the other ways. It prints "NAME FIGURE" lines.

Its arguments: a folder, the state's size in MiB, and the number of rounds.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as checkpoint

import rankrun

warnings.simplefilter("ignore")  # async_save says that there is no process group
folder, size_mib, rounds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
job = rankrun.init()
state = {f"layer{index}": torch.rand(2**20) for index in range(size_mib // 4)}
resident = {name: tensor.clone() for name, tensor in state.items()}


def timed(name: str, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    start_s = time.monotonic()
    result = work(*args, **kwargs)
    print(name, time.monotonic() - start_s)
    return result


def copy_from(source: dict[str, torch.Tensor]) -> None:
    for name, tensor in source.items():
        resident[name].copy_(tensor)


def held_bytes() -> int:
    """The launcher's buffers, whether or not this rank maps them."""
    files = [path for path in Path(f"/proc/{os.getppid()}/fd").iterdir() if "rankrun-state" in os.readlink(path)]
    return sum(path.stat().st_blocks * 512 for path in files)


job.keep(0, state)
job.keep(1, state)
for step in range(2, 2 + rounds):
    timed("copy", copy_from, state)
    timed("keep", job.keep, step, state)
    timed("torch.save", torch.save, state, folder / "state.pt")
    timed("async_save", checkpoint.async_save, state, checkpoint_id=folder / "async").result()
    os.sync()
print("held", held_bytes())
print("state", size_mib * 2**20)

for _ in range(rounds):
    restored = timed("restore", lambda: job.restore().common)
    loaded = timed("torch.load", torch.load, folder / "state.pt")
    if not all(
        torch.equal(restored[name], tensor) and torch.equal(loaded[name], tensor) for name, tensor in state.items()
    ):
        sys.exit("the state came back changed")
    del restored, loaded
    timed("restore+copy", lambda: copy_from(job.restore().common))
    timed("mmap+copy", lambda: copy_from(torch.load(folder / "state.pt", mmap=True)))
