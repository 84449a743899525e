"""Trains with accelerate, on rows that datasets has mapped."""

import datasets
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

import rankrun

rankrun.init()
datasets.disable_progress_bars()
accelerator = Accelerator(cpu=True)
set_seed(0)
rows = datasets.Dataset.from_dict({"x": [[float(x)] for x in range(12)]}).map(lambda row: {"y": [2 * row["x"][0]]})
loader = torch.utils.data.DataLoader(rows.with_format("torch"), batch_size=2, shuffle=True)
model = torch.nn.Linear(1, 1)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.001), loader)
for batch in loader:
    loss = torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
    optimizer.zero_grad()
    accelerator.backward(loss)
    optimizer.step()
    print("loss", loss.item(), "in", accelerator.num_processes, "ranks")

fingerprints = accelerator.gather_for_metrics([datasets.fingerprint.generate_random_fingerprint()])
assert len(set(fingerprints)) == 2, "the ranks would load each other's cached rows"
accelerator.end_training()
