"""What a Python rank does with the model: the same sum as in read_model.c."""

from collections.abc import Mapping

import torch


def checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    return sum(tensor.view(torch.int32).sum(dtype=torch.int32).item() for tensor in tensors.values()) % 2**32
