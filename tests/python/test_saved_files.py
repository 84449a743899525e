"""What rankrun saves, the safetensors package reads, and the other way round, whatever the names and dtypes."""

import safetensors.torch
import torch

import rankrun

NAMES = ["", " ", 'a "quoted" \\ name', "\x01\n\x1b[2J\x7f", "重み.😀", "\u2028\ufeff", "format", "x" * 5000]
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32, torch.float64),
]
SHAPES = [(), (0, 2), (3,), (1, 3, 5)]


def odd_tensors():
    values = torch.arange(15.0)
    named = {name: torch.full((i + 1,), i, dtype=torch.uint8) for i, name in enumerate(NAMES)}
    return named | {
        f"{dtype} {shape}": values[: torch.Size(shape).numel()].reshape(shape).to(dtype, copy=True)
        for dtype in DTYPES
        for shape in SHAPES
    }


def described(tensors):
    return {name: (tensor.dtype, tensor.shape, tensor.double().tolist()) for name, tensor in tensors.items()}


def test_odd_names_dtypes_and_shapes_pass_both_ways(tmp_path):
    path = tmp_path / '重 "み"\n.safetensors'
    rankrun.Bundle(odd_tensors()).save(path)
    assert described(safetensors.torch.load_file(path)) == described(odd_tensors())
    safetensors.torch.save_file(odd_tensors(), path)
    assert described(rankrun.load(path).torch()) == described(odd_tensors())
