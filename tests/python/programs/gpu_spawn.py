"""rankrun.spawn on the stand-in's GPUs, which torch cannot use. The arguments are the policies.

So the caller's CPU tensors are passed off as copies of them that are on a GPU, and torch gets a copy of what arrives.
"""

import ctypes
import json
import os
import sys

import torch
from standin_dlpack import consume

import rankrun
from rankrun._packer import unpacking
from rankrun._spawn import launch

arrived, on_gpu = {}, []
make_call = launch.make_call


def make_call_on_gpu(fn, args):
    call, layout, fds = make_call(fn, args)
    for block in layout.blocks:
        on_gpu.append(
            rankrun.Bundle({"copy": ctypes.string_at(block.address, block.nbytes)}, "clone", "cuda:1")["copy"]
        )
        block.device, block.address = "cuda:1", on_gpu[-1]._address
    for span in layout.sources:  # what went through the host would arrive as zeros
        ctypes.memset(span.address, 0, span.nbytes)
    return call, layout, fds


def download(block):
    arrived[block.name] = block
    return torch.tensor(consume(block.__dlpack__(max_version=(1, 0)))["values"], dtype=torch.uint8)


def step(rank, frozen, trained):
    block, runtime = arrived["args.1"], ctypes.CDLL(os.environ["RANKRUN_CUDART"])
    assert runtime.cudaMemsetAsync(ctypes.c_void_p(block._address + rank), 9, ctypes.c_size_t(1), None) == 0
    assert runtime.cudaDeviceSynchronize() == 0
    return [[each.device, each.policy] for each in arrived.values()], frozen.tolist(), trained.tolist()[2:]


launch.make_call, rankrun.Tensor.torch = make_call_on_gpu, download
torch.cuda.synchronize = lambda device: None
torch.cuda.mem_get_info = lambda device: (int(os.environ.get("FREE_BYTES", 1 << 40)), 1 << 40)
unpacking._on_original_device = lambda storage, block, device: storage

if __name__ == "__main__":
    frozen, trained = (torch.tensor(values, dtype=torch.uint8) for values in ([1, 2], [3, 4, 5]))
    results = rankrun.spawn(step, (frozen, trained), nprocs=2, start_method="fork", policy=sys.argv[1:])
    print(json.dumps({"rank": 0, "results": results, "trained": trained.tolist()}))
