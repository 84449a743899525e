"""DDP with AdamW whose last rank is killed in each attempt but the last. It prints "EVENT ATTEMPT TIME" lines.

Its arguments: the state's size in MiB, and a file to resume from; without one, it uses keep and restore.
"""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

attempt, size_mib, path = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(sys.argv[1]), "".join(sys.argv[2:])


def announce(event: str) -> None:
    os.write(sys.stdout.fileno(), f"{event} {attempt} {time.monotonic()}\n".encode())


def train() -> None:
    layers = torch.nn.Sequential(
        *(torch.nn.Linear(1024, 1024, bias=False, device="meta") for _ in range(size_mib // 12))
    )
    if path:
        state = torch.load(path, mmap=True) if attempt else None
    else:
        import rankrun

        state = (kept := rankrun.init().restore()) and kept.common
    if state:
        layers.load_state_dict(state["model"], assign=True)
    else:
        layers.to_empty(device="cpu").apply(lambda layer: layer is layers or torch.nn.init.eye_(layer.weight))
    model, optimizer = torch.nn.parallel.DistributedDataParallel(layers), torch.optim.AdamW(layers.parameters(), 1e-6)
    if state:
        optimizer.load_state_dict(state["optimizer"])
    model(torch.ones(1024)).mean().backward()
    optimizer.step()
    announce("running")

    state = {"model": layers.state_dict(), "optimizer": optimizer.state_dict()}
    if state["optimizer"]["state"][0]["step"] != attempt + 1:
        sys.exit("a step was lost")
    if not path:
        rankrun.init().keep(attempt, state)
    elif dist.get_rank() == 0:
        torch.save(state, f"{path}.new")
        os.replace(f"{path}.new", path)
    dist.barrier()
    if attempt < int(os.environ["TORCHELASTIC_MAX_RESTARTS"]) and dist.get_rank() == dist.get_world_size() - 1:
        announce("crash")
        signal.raise_signal(signal.SIGKILL)
    dist.barrier()


dist.init_process_group("gloo")
train()
dist.destroy_process_group()
