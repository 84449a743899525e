"""Reads batches from DataLoader workers, after work that has started OpenMP's threads."""

import random
import threading

import numpy
import torch

import rankrun


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index + torch.rand(()) + random.random() + numpy.random.rand()


if __name__ == "__main__":
    torch.manual_seed(0)
    table = torch.ones(1 << 20) * 2
    job = rankrun.init()
    print("sum", table.square().sum().item())
    method = "spawn" if job.rank == 0 else "fork"
    for batch in torch.utils.data.DataLoader(Noise(), 2, shuffle=True, num_workers=1, multiprocessing_context=method):
        print("loss", batch.tolist())
    # The loader leaves its queues' daemon threads to free their semaphores, and an exit that cuts one short warns.
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join()
