"""Wraps modules with DDP whose frozen tensors come from a model that differs between nodes, and reports the errors."""

import json
import zlib
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rankrun


def prepared(**frozen):
    module = torch.nn.Linear(1, 1)
    for name, tensor in frozen.items():
        module.register_buffer(name, tensor)
    return rankrun.prepare_ddp(module)


def error_in_wrapping(module, **options):
    try:
        DistributedDataParallel(module, **options)
    except rankrun.InvalidError as error:
        return str(error)
    return None


def count_sums(module):
    with mock.patch.object(zlib, "crc32", wraps=zlib.crc32) as crc32:
        DistributedDataParallel(rankrun.prepare_ddp(module))
    return crc32.call_count


job = rankrun.init()
first, live, same, same_too, second = job.model().torch().values()
modules = {  # prepared before there is a process group, as under Lightning
    "equal": prepared(same=same),
    "shared": prepared(live=live),
    "cloned": prepared(same=same, first=first.clone()),
    "one": prepared(same=same, second=second),
    "both": prepared(first=first, second=second),
}
dist.init_process_group("gloo")
report = {name: error_in_wrapping(module) for name, module in modules.items()}
across_nodes, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
report["in a subgroup"] = error_in_wrapping(modules["both"], process_group=across_nodes)
module = prepared(same=same, same_too=same_too)
print(json.dumps(report | {"rank": job.rank, "sums": [count_sums(module), count_sums(module)]}))
dist.destroy_process_group()
