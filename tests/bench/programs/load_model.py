"""A rank that loads a frozen model as float32, and wraps it in DDP with a trainable head.

    load_model.py FOLDER plain|once|reuse PAUSE_S

It prints its attempt, the sum of the weights, when the load began, when it ended, when DDP was ready, and how much its
own memory grew. It pauses before the load and after DDP, so that the machine's memory can be measured. Every attempt
but the last then fails.
"""

import importlib
import os
import re
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from checksum import checksum
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM
from transformers.utils import logging

import rankrun

folder, way, pause_s = sys.argv[1], sys.argv[2], float(sys.argv[3])


def build() -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


def own_bytes() -> int:
    text = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"^(?:RssAnon|VmPTE):\s+(\d+)", text, re.MULTILINE)))


def pause() -> float:
    job.barrier()
    time.sleep(pause_s)
    job.barrier()
    return time.monotonic()


logging.disable_progress_bar()
job = rankrun.init()
dist.init_process_group("gloo")
DistributedDataParallel(torch.nn.Linear(1, 1))  # the first one imports much
if pause_s:  # the memory of the model's code is not that of its weights
    importlib.import_module("transformers.models.llama.modeling_llama")

bytes_before = own_bytes()
start_s = pause()
base = build() if way == "plain" else rankrun.load_once(build, reuse=way == "reuse")
end_s = time.monotonic()
job.barrier()  # so that what follows takes no core from a rank that is still loading

model = torch.nn.Sequential(base, torch.nn.Linear(1, 1))
if way == "plain":
    frozen = [f"0.{name}" for name in (*base.state_dict(), *dict(base.named_buffers()))]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, frozen)
else:
    rankrun.prepare_ddp(model)
ddp = DistributedDataParallel(model)
total = checksum({name: weight.detach() for name, weight in base.named_parameters()})
growth_bytes = own_bytes() - bytes_before if job.rank > 0 else 0
print(job.restart_count, total, start_s, end_s, pause(), growth_bytes, flush=True)
pause()
os._exit(job.restart_count < int(os.environ["TORCHELASTIC_MAX_RESTARTS"]))
