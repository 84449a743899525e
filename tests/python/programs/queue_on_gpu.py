"""Sends a view of a tensor on the device to a child, which changes it and says what it has."""

import json
import sys

import torch

import rankrun


def answer(items, answers):
    tensor = items.get().add_(1)
    answers.put([str(tensor.device), tensor.tolist()])


if __name__ == "__main__":
    rankrun.init()
    context = rankrun.multiprocessing.get_context("spawn")
    items, answers = context.Queue(), context.Queue()
    child = context.Process(target=answer, args=(items, answers))
    child.start()
    own = torch.arange(1, 5, device=sys.argv[1])
    items.put(own[1::2])
    own.zero_()
    print(json.dumps({"rank": 0, "returned": answers.get(), "own": own.tolist()}))
    child.join()
