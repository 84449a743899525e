"""Takes the model and a sent bundle on the stand-in's GPUs."""

import json

import pytest
from standin_dlpack import consume

import rankrun

job = rankrun.init()
weight = job.model()["weight"]
with pytest.raises(rankrun.UnsupportedError, match=f'"weight" is on cuda:{job.rank}'):
    weight.numpy()
with pytest.raises(rankrun.InvalidError, match="host memory"):
    job.allreduce(weight)

# The bundle that arrives is dropped at once, and only the capsule keeps its memory.
job.send({"echo": weight}, to=1 - job.rank, policy="clone")
echo = job.recv()["echo"].__dlpack__(max_version=(1, 0))
report = {
    "rank": job.rank,
    "tensor": [weight.device, weight.policy, *weight.__dlpack_device__()],
    "view": consume(weight.__dlpack__(max_version=(1, 0))),
    "echo": consume(echo)["values"],
}
print(json.dumps(report))
