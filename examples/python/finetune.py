"""Fine-tunes all of distilgpt2 with DistributedDataParallel. These two print the same losses:

    rankrun -n 2 examples/python/finetune.py
    torchrun --nproc-per-node 2 examples/python/finetune.py

It needs transformers, and downloads the model.
"""

import argparse

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM

import rankrun
from language_model import token_rows

NAME = "distilbert/distilgpt2"


def train(model: torch.nn.Module, steps: int) -> None:
    """Prints the mean loss of all ranks at each step."""
    rank, world_size = dist.get_rank(), dist.get_world_size()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    model.train()
    torch.manual_seed(rank)
    for step, batch in enumerate(token_rows(NAME, steps * world_size)[rank::world_size, None]):
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step} loss {total.item() / world_size:.7f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes distilgpt2.")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    # Every weight is trained, so each rank needs a copy. The file is still read only once.
    model = rankrun.load_once(lambda: AutoModelForCausalLM.from_pretrained(NAME), policy="clone")
    dist.init_process_group("gloo")
    train(DistributedDataParallel(model), options.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
