"""Gives a spawned worker readonly tensors from the model and from load_once."""

import json

import numpy as np
import torch
from torch.utils.data import DataLoader
from workers import Rows, mapping_of

import rankrun

if __name__ == "__main__":
    job = rankrun.init()
    tables = [job.model()["table"].torch(), *rankrun.load_once(lambda: (torch.ones(2, 3), np.ones((2, 3))))]
    context = rankrun.multiprocessing.get_context("spawn")
    batch, _ = DataLoader(Rows(*tables), None, num_workers=1, multiprocessing_context=context)
    assert [row.tolist() for row, _ in batch] == [[1, 1, 1]] * 3
    own, in_worker = [mapping_of(table)[1] for table in tables], [inode for _, inode in batch]
    print(json.dumps({"rank": job.rank, "own": own, "in_worker": in_worker}))
