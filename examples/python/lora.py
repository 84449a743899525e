"""Trains LoRA adapters on GPT-2 in four ranks, which hold the frozen base once between them.

    rankrun -n 4 --model hf:openai-community/gpt2 --policy readonly examples/python/lora.py
    torchrun --nproc-per-node 4 examples/python/lora.py --own-copy

It ends by printing the memory of the job. It needs peft and psutil. Fetch the model first, with:
hf download openai-community/gpt2 --include '*.json' --include model.safetensors
"""

import argparse

import psutil
import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from torch.nn.parallel import DistributedDataParallel

import rankrun
from language_model import model_from_hub, model_from_job, train

NAME = "openai-community/gpt2"


def print_job_memory() -> None:
    """Adds up the PSS of the launcher and its children. It divides each page among the processes that share it."""
    dist.barrier()
    if dist.get_rank() == 0:
        launcher = psutil.Process().parent()
        processes = [launcher, *launcher.children()]
        total = sum(process.memory_full_info().pss for process in processes)
        print(f"memory {total >> 20} MiB in {len(processes)} processes")
    dist.barrier()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains LoRA adapters on GPT-2.")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--own-copy", action="store_true", help="load the model in each rank")
    options = parser.parse_args()

    base = model_from_hub(NAME) if options.own_copy else model_from_job(NAME)
    torch.manual_seed(0)
    adapted = get_peft_model(base, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))
    dist.init_process_group("gloo")
    model = DistributedDataParallel(rankrun.prepare_ddp(adapted))
    train(model, NAME, options.steps, learning_rate=1e-3)
    print_job_memory()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
