"""Counts a write to a readonly tensor, as torch does, and fails. The CPU passes for a GPU whose context is broken."""

import sys

import torch

import rankrun
from rankrun import _gpu_writes

_gpu_writes._is_on_gpu = lambda tensor: True
_gpu_writes._is_broken = lambda device: sys.argv[1] == "broken"

layer = rankrun.init().model().load_into(torch.nn.Linear(2, 2))
torch.autograd.graph.increment_version(layer.weight)
sys.exit(1)
