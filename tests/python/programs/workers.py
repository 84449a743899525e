"""What the tests of rankrun.multiprocessing run in other processes, and how they look at memory."""

import os
import signal
from pathlib import Path

import numpy as np
import torch

import rankrun

LARGE = 1 << 19  # floats, which the receiver maps


def mapping_of(value):
    """The permissions and the inode of the mapping that holds a tensor or an array."""
    address = value.data_ptr() if isinstance(value, torch.Tensor) else value.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        extent, permissions, _, _, inode = line.split()[:5]
        start, end = (int(bound, 16) for bound in extent.split("-"))
        if start <= address < end:
            return permissions, int(inode)
    raise AssertionError(f"{address:#x} is not mapped")


def count_fds():
    return len(os.listdir("/proc/self/fd"))


def count_buffer_mappings():
    return Path("/proc/self/maps").read_text().count("memfd:rankrun-tensors")


def sample(value=1.0):
    """One of each size: in the message, in a buffer, and mapped."""
    return [torch.full((4,), value), np.full(1 << 12, value), torch.full((LARGE,), value), np.full(LARGE, value)]


def increment(*values):
    for value in values:
        value += 1
    return list(values)


def serve(requests, answers):
    """Calls each function that it is sent."""
    while request := requests.recv():
        function, *arguments = request
        answers.send(function(*arguments))


def relay(source, target):
    target.put(increment(*source.get()))
    if hasattr(source, "task_done"):
        source.task_done()


def put_samples(queue, count, is_killed):
    for number in range(count):
        queue.put(sample(float(number)))
    if is_killed:
        queue.close()
        queue.join_thread()
        os.kill(os.getpid(), signal.SIGKILL)


def throw(error):
    raise error


def shared_tensors(count):
    return [torch.ones(1).share_memory_() for _ in range(count)]


class Incrementer(rankrun.multiprocessing.get_context("spawn").Process):
    def __init__(self, answers):
        super().__init__(target=self.answer)
        self.answers, self.values = answers, sample()

    def answer(self):
        self.answers.send(increment(*self.values))


def report_arguments(answers, private, shared, by_torch, readonly):
    answers.send([increment(*private), mapping_of(readonly)[1]])
    increment(shared, by_torch)


def increment_and_report(queue, shared, readonly):
    increment(shared)
    queue.put((mapping_of(readonly)[1], shared.is_shared()))


class Numbers(torch.utils.data.Dataset):
    def __init__(self, length=12, fault=None):
        self.length, self.fault = length, fault

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index == 5 and self.fault == "raises":
            raise KeyError("no such picture")
        if index == 5 and self.fault == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        picture = torch.full((3, 256, 256), index).float() + torch.rand(1)
        return {"picture": picture, "more": (index, np.arange(3) * index, [f"name {index}", torch.tensor(index > 3)])}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info().id
        return (torch.arange(length + 1) + worker for length in range(5))


def pad(rows):
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), rows


class Rows(torch.utils.data.Dataset):
    """Says which memory each worker reads from."""

    def __init__(self, *tables):
        self.tables = tables

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return [(table[index], mapping_of(table)[1]) for table in self.tables]
