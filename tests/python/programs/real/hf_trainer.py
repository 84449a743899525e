"""Trains a tiny GPT-2 with the Trainer of transformers."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, Trainer, TrainingArguments, set_seed

import rankrun

rankrun.init()
set_seed(0)
sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (24, 8))]
quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
arguments = TrainingArguments(sys.argv[1], max_steps=3, per_device_train_batch_size=4, use_cpu=True, **quiet)
trainer = Trainer(model, arguments, train_dataset=rows)
trainer.remove_callback(PrinterCallback)  # which prints times
print("loss", trainer.train().training_loss, "in", arguments.world_size, "ranks")
torch.distributed.destroy_process_group()
