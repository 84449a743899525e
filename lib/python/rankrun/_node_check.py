"""Checks that the tensors which DDP does not broadcast are equal on all nodes, each of which has loaded its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rankrun._address_map import region_of
from rankrun._errors import InvalidError
from rankrun._job import init

if TYPE_CHECKING:
    import torch

_NOT_SUMMED = -(2**32)  # below every checksum, and every negated one


def check_nodes_agree(
    tensors: dict[str, torch.Tensor], group: torch.distributed.ProcessGroup, device: torch.device
) -> None:
    """A collective: every rank of the group passes the same names in the same order, and all of them raise or none."""
    import torch
    import torch.distributed as dist

    job = init()
    # A node's ranks hold one copy, so they divide the work, if all of them are here.
    part, part_count = (job.local_rank, job.local_size) if group.size() == job.world_size else (0, 1)
    bounds = [(_NOT_SUMMED, _NOT_SUMMED)] * len(tensors)
    for index, tensor in list(enumerate(tensors.values()))[part::part_count]:
        region = region_of(tensor)
        if not (region and region.policy == "shared"):  # which another rank may be writing
            checksum = _checksum(tensor)
            bounds[index] = (checksum, -checksum)

    reduced = torch.tensor(bounds, dtype=torch.int64, device=device)
    dist.all_reduce(reduced, dist.ReduceOp.MAX, group)
    unequal = [name for name, (most, minus_least) in zip(tensors, reduced.tolist(), strict=True) if most > -minus_least]
    if unequal:
        more = f" and {len(unequal) - 1} more" if len(unequal) > 1 else ""
        raise InvalidError(
            f'the nodes have different values for frozen tensor "{unequal[0]}"{more}; give every node the same files, '
            "and the same seed before load_once; or replace it with its clone() before prepare_ddp, so that DDP "
            "broadcasts it"
        )


def _checksum(tensor: torch.Tensor) -> int:
    import ctypes
    import zlib

    dense = tensor.detach().cpu().contiguous()
    return zlib.crc32((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
