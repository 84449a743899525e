"""Loads a checkpoint of two parts over the job's model, in which only "kept" is unchanged, and reports the error."""

import json

import torch

import rankrun

job = rankrun.init()
model = torch.nn.Module()
for name, view in job.model().torch().items():
    *path, leaf = name.split(".")
    owner = model
    for component in path:
        if not hasattr(owner, component):
            owner.add_module(component, torch.nn.Module())
        owner = owner.get_submodule(component)
    owner.register_buffer(leaf, view)
model.register_buffer("tied_and_omitted", model.kept)

first = {name: torch.ones(1) for name in job.model() if name.startswith("h.")} | {"kept": torch.zeros(1)}
report = {"rank": job.rank, "error": None, "policies": [tensor.policy for tensor in job.model().values()]}
try:
    for part in (first, {"later": torch.ones(1)}):
        model.load_state_dict(part, strict=False)
except rankrun.InvalidError as error:
    report["error"] = str(error)
print(json.dumps(report))
