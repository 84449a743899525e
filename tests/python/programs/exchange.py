"""Three ranks use the model, messages and collectives, and report what they saw."""

import json
import os

import numpy as np

import rankrun

print("before init")
job = rankrun.init()
assert rankrun.init() is job and job.model() is job.model()
seen = {"rank": job.rank, "size": job.world_size, "variable": os.environ["RANK"]}

views = job.model().numpy()
seen["policies"] = {name: tensor.policy for name, tensor in job.model().items()}
views["own"][job.rank] = views["common"][job.rank] = job.rank + 1
job.barrier()
seen |= {name: view.tolist() for name, view in views.items()}

total, announced = np.full(2, job.rank + 1.0), np.array([job.rank * 10])
job.allreduce(total)
job.broadcast(announced, root=2)
seen |= {"total": total.tolist(), "announced": announced.tolist()}

job.send({"x": np.array([job.rank])}, to=(job.rank + 1) % 3, policy="clone")
received = job.recv()
seen["received"] = [received.sender, received["x"].policy, received["x"].numpy().tolist()]
job.barrier()

if job.rank == 0:
    board = rankrun.Bundle({"x": np.zeros(1)}, policy="shared")
    job.send(board, to=1, policy="shared")
    try:
        job.recv(source=1)
    except rankrun.PeerGoneError as error:
        seen |= {"gone": str(error), "board": board["x"].numpy().tolist()}
elif job.rank == 1:
    job.recv(source=0)["x"].numpy()[0] = 42
print(json.dumps(seen))
