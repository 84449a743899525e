"""Reports the state of torch and NumPy that forked ranks could have in common, and runs data loaders."""

import sys

preloaded = "torch" in sys.modules

import json  # noqa: E402
import os  # noqa: E402
import random  # noqa: E402

import numpy as np  # noqa: E402
import torch  # noqa: E402


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index * index


def load(method):
    loader = torch.utils.data.DataLoader(Squares(), batch_size=4, num_workers=1, multiprocessing_context=method)
    return [batch.tolist() for batch in loader]


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    report = {
        "rank": rank,
        "preloaded": preloaded,
        "draws": [torch.rand(1, dtype=torch.float64).item(), np.random.rand(), random.random()],
        "threads": torch.get_num_threads(),
        "product": (torch.ones(256, 256) @ torch.ones(256, 256)).sum().item(),
        "loaded": load("spawn" if rank == 0 else "fork"),
    }
    print(json.dumps(report))
