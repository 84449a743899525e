"""Trains LoRA adapters on SmolLM2 with transformers' Trainer, on the CPU. These two print the same losses:

    rankrun -n 4 examples/python/lora.py
    torchrun --nproc-per-node 4 examples/python/lora.py

Under rankrun the ranks hold the frozen base once between them. It needs peft, and downloads the model.
"""

import argparse
import tempfile

import psutil
import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed

import rankrun
from language_model import token_rows

NAME = "HuggingFaceTB/SmolLM2-135M"


def print_job_memory() -> None:
    """Adds up the PSS of the ranks. It divides each page among the processes that share it."""
    total = torch.tensor(psutil.Process().memory_full_info().pss)
    dist.all_reduce(total)
    if dist.get_rank() == 0:
        print(f"memory {total >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains LoRA adapters on SmolLM2.")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    set_seed(0)
    base = rankrun.load_once(lambda: AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32), policy="readonly")
    model = get_peft_model(base, LoraConfig(r=8, task_type="CAUSAL_LM"))
    rankrun.prepare_ddp(model)

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=1,
            learning_rate=1e-3,
            logging_steps=1,
            save_strategy="no",
            use_cpu=True,
            ddp_backend="gloo",
            ddp_find_unused_parameters=False,
        )
        rows = token_rows(NAME, options.steps * arguments.world_size)
        trainer = Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows])
        trainer.train()

    if trainer.is_world_process_zero():
        for entry in trainer.state.log_history[:-1]:
            print(f"step {entry['step']} loss {entry['loss']:.7f}")
    print_job_memory()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
