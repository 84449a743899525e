"""Sends GPU memory to a spawned child on the stand-in. torch cannot use that, so it sends a bundle's tensors."""

import json

from standin_dlpack import consume

import rankrun
from rankrun._multiprocessing.pickler import ItemPickler
from rankrun._packer.layout import Source
from rankrun._packer.spans import Span


def set_aside(pickler, value):
    if not isinstance(value, rankrun.Tensor):
        return NotImplemented
    sources = pickler.references.sources
    sources[Span(value.device, value._address, value.nbytes)] = Source(len(sources), value, [])
    return int, ()


def values_of(block):
    return consume(block._whole.__dlpack__(max_version=(1, 0)))["values"][block._range]


def receive(reader):
    blocks = [block for _ in range(3) for block in reader.recv_message()._blocks.values()]
    reader.send([[block.device, block.policy, values_of(block)] for block in blocks])


if __name__ == "__main__":
    job = rankrun.init()
    ItemPickler.reducer_override = set_aside
    context = rankrun.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    for number, policy in enumerate(["clone", "readonly", "shared"]):  # each is freed here before it is received
        ours.send(rankrun.Bundle({"x": bytes([number, 7])}, policy, f"cuda:{job.rank}")["x"])
    child = context.Process(target=receive, args=(theirs,))
    child.start()
    theirs.close()
    print(json.dumps({"rank": job.rank, "seen": ours.recv()}))
    child.join()
