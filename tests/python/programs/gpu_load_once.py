"""load_once on the stand-in's GPUs. torch cannot use those, so it is given a copy of each block that arrives there."""

import json

import numpy as np
import torch
from standin_dlpack import consume

import rankrun

arrived = {}


def download(block):
    view = consume(block.__dlpack__(max_version=(1, 0)))
    arrived[block.name] = [block.device, block.policy]
    return torch.tensor(view["values"], dtype=torch.uint8)


def build():
    layer = torch.nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    layer.table = np.arange(3)
    return layer


rankrun.Tensor.torch = download
layer = rankrun.load_once(build, policy=["readonly", "bias=clone"])
report = {
    "output": layer(torch.ones(2)).item(),
    "table": layer.table.tolist(),
    "frozen": not layer.weight.requires_grad,
}
print(json.dumps({"rank": rankrun.init().rank, "arrived": arrived, **report}))
