"""Trains a head over a frozen base from load_once in each framework, then resumes, and reports what is still shared."""

import json
import sys
from pathlib import Path

import lightning
import peft
import torch
import torch.distributed as dist
import transformers
from accelerate import Accelerator
from frozen_base import copied_kib
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import rankrun

ROWS = [{"input_ids": row, "labels": row} for row in torch.arange(16 * 8).view(16, 8) % 31]


def build():
    """A GPT-2 with tied embeddings, and a buffer, which DDP would broadcast at each step."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 32, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    model.register_buffer("table", torch.randn(64, 64))
    return model.requires_grad_(False)


def with_own_norm(base):
    base.transformer.ln_f = torch.nn.LayerNorm(32)
    return base


def with_lora(base):
    return peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


# Each of these takes two steps and saves in `folder`; or, to resume, loads from there and takes two more.


def train_with_ddp(model, folder, resume):
    ddp = DistributedDataParallel(rankrun.prepare_ddp(model))
    if resume:
        ddp.load_state_dict(torch.load(folder / "model.pt"))
    optimizer = torch.optim.SGD(trainable(model), lr=0.1)
    for batch in DataLoader(ROWS[dist.get_rank() :: 2], batch_size=4):
        ddp(**batch).loss.backward()
        optimizer.step()
    if dist.get_rank() == 0 and not resume:
        torch.save(ddp.state_dict(), folder / "model.pt")


def train_with_trainer(model, folder, resume):
    steps = {"max_steps": 4 if resume else 2, "save_steps": 2, "per_device_train_batch_size": 4}
    arguments = transformers.TrainingArguments(str(folder), use_cpu=True, report_to=[], disable_tqdm=True, **steps)
    trainer = transformers.Trainer(rankrun.prepare_ddp(model), arguments, train_dataset=ROWS)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=resume)


def train_with_accelerate(model, folder, resume):
    accelerator = Accelerator(cpu=True)
    parts = rankrun.prepare_ddp(model), torch.optim.SGD(trainable(model), lr=0.1), DataLoader(ROWS, batch_size=4)
    ddp, optimizer, loader = accelerator.prepare(*parts)
    if resume:
        accelerator.load_state(folder)
    for batch in loader:
        accelerator.backward(ddp(**batch).loss)
        optimizer.step()
    if not resume:
        accelerator.save_state(folder)


class Tuning(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.SGD(trainable(self), lr=0.1)


def train_with_lightning(model, folder, resume):
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1 + resume, barebones=True)
    path = folder / "model.ckpt"
    trainer.fit(rankrun.prepare_ddp(Tuning(model)), DataLoader(ROWS, batch_size=4), ckpt_path=path if resume else None)
    if not resume:
        trainer.save_checkpoint(path)


CASES = {
    "ddp": (train_with_ddp, with_own_norm),
    "trainer": (train_with_trainer, with_own_norm),
    "trainer with lora": (train_with_trainer, with_lora),
    "accelerate": (train_with_accelerate, with_own_norm),
    "lightning": (train_with_lightning, with_own_norm),
}


def observe(case, policy, resume):
    train, adapt = CASES[case]
    folder = Path(sys.argv[1], case, policy)
    folder.mkdir(parents=True, exist_ok=True)
    base = rankrun.load_once(build, policy=policy)
    given = [tensor.detach() for tensor in (*base.parameters(), *base.buffers())]  # which keep the mapping
    torch.manual_seed(0)
    model = adapt(base)

    def frozen_addresses():
        return [tensor.data_ptr() for tensor in (*model.parameters(), *model.buffers()) if not tensor.requires_grad]

    def trained_sum():
        return sum(parameter.sum().item() for parameter in trainable(model))

    addresses, initial_sum = frozen_addresses(), trained_sum()
    assert set(addresses) <= {tensor.data_ptr() for tensor in given}
    train(model, folder, resume)
    dist.barrier()
    return {
        "has_moved": frozen_addresses() != addresses,
        "copied_kib": max(copied_kib(address) for address in (min(addresses), max(addresses))),
        "change": trained_sum() - initial_sum,
    }


dist.init_process_group("gloo")
report = {"rank": dist.get_rank()}
for case in CASES:
    for policy in ("readonly", "cow"):
        report[f"{case}, {policy}"] = [observe(case, policy, resume) for resume in (False, True)]

control = rankrun.load_once(build, policy="cow")
control.load_state_dict({"table": control.table + 1}, strict=False)
print(json.dumps(report | {"copied_kib_by_other_values": copied_kib(control.table.data_ptr())}))
dist.destroy_process_group()
