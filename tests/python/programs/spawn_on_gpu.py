"""Passes a module on a device to rankrun.spawn. The arguments are the device, the start method and the policies."""

import json
import sys

import torch

import rankrun


def step(rank, module):
    with torch.no_grad():
        module.bias[rank] += rank + 1
    return [str(module.bias.device), module.bias[rank].item()]


if __name__ == "__main__":
    device, method, *policy = sys.argv[1:]
    module = torch.nn.Linear(2, 2, device=device)
    torch.nn.init.zeros_(module.bias)
    results = rankrun.spawn(step, (module,), nprocs=2, start_method=method, policy=policy)
    print(json.dumps({"rank": 0, "results": results, "bias": module.bias.tolist()}))
