"""A DDP job that saves a checkpoint and ends when Slurm warns, with SIGUSR1, that its time is nearly up."""

import argparse
import signal
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def any_rank(flag: bool) -> bool:
    """The signal reaches the ranks at different steps, and they must all stop at the same one."""
    votes = torch.tensor(int(flag))
    dist.all_reduce(votes)
    return bool(votes)


def save(model: torch.nn.Module, step: int, path: Path) -> None:
    """Renaming keeps the last checkpoint whole if the job is killed while it writes."""
    draft = path.with_suffix(".draft")
    torch.save({"model": model.state_dict(), "step": step}, draft)
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, required=True, help="on a file system that all nodes share")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()

    warned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: warned.set())

    dist.init_process_group("gloo")
    model = torch.nn.Sequential(torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    step = 0
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        step = saved["step"]
    ddp = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.01)

    while step < options.steps and not any_rank(warned.is_set()):
        inputs = torch.randn(32, 1)
        loss = torch.nn.functional.mse_loss(ddp(inputs), inputs.sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
        step += 1

    if dist.get_rank() == 0:
        save(model, step, options.checkpoint)
        print(f"saved step {step} to {options.checkpoint}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
