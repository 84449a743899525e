"""Fine-tunes all of distilgpt2 with DistributedDataParallel. These two print the same losses:

    rankrun -n 2 --model hf:distilbert/distilgpt2 --policy clone examples/python/finetune.py
    torchrun --nproc-per-node 2 examples/python/finetune.py --own-copy

It needs transformers and accelerate. Fetch the model first, with:
hf download distilbert/distilgpt2 --include '*.json' --include model.safetensors
"""

import argparse

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rankrun
from language_model import model_from_hub, model_from_job, train

NAME = "distilbert/distilgpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes distilgpt2.")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--own-copy", action="store_true", help="load the model in each rank")
    options = parser.parse_args()

    model = model_from_hub(NAME) if options.own_copy else model_from_job(NAME)
    dist.init_process_group("gloo")
    train(DistributedDataParallel(rankrun.prepare_ddp(model)), NAME, options.steps, learning_rate=5e-5)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
