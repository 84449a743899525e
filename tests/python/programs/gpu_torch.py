"""Two ranks on one real GPU compute with torch views of a shared tensor and of a private one."""

import json

import torch

import rankrun

job = rankrun.init()
module = job.model().load_into(torch.nn.Linear(2, 2, device="meta"))
with torch.no_grad():
    module.weight[job.rank] = job.rank + 1
    module.bias[job.rank] = 10
torch.cuda.synchronize()
job.barrier()
print(json.dumps({"rank": job.rank, "output": module(torch.ones(2, device="cuda")).tolist()}))
