"""States of every kind that can be kept. With "keep" it keeps them, and with "check" it restores and compares them."""

import collections
import math
import random
import sys

import numpy
import torch

import rankrun


def make_state(rank):
    matrix = torch.arange(12.0).view(3, 4) + rank
    module = torch.nn.BatchNorm1d(2)
    return {
        "numbers": [None, True, -(2**100), 0.1, math.inf, -0.0, 1 + 2j],
        "texts": ("", "é\0\ud800", b"", b"\0\xff", bytearray(b"x")),
        "tensors": [
            matrix,
            matrix,
            matrix.T,
            matrix[1:, ::2],
            torch.tensor(3),
            torch.empty(0, 2),
            torch.ones(3).expand(2, 3),
        ],
        "dtypes": [matrix.bfloat16(), matrix > 5, matrix.to(torch.float8_e4m3fn), torch.tensor([1 + 2j]).conj()],
        "arrays": [
            numpy.arange(6).reshape(2, 3).T,
            numpy.arange(3, dtype=">f4"),
            numpy.float64(2),
            numpy.zeros((0,)),
            numpy.array(5),
        ],
        "module": module.state_dict(),
        "parameter": module.weight,
        "counter": collections.Counter([3, 3, 7]),
        "generator": random.Random(rank).getstate()[1][:3],
        (1, "a"): {0: {}, None: [], "__metadata__": torch.ones(1)},
        "a.b": torch.ones(1),
        "a": {"b": torch.zeros(1)},
        "__structure__": torch.ones(2),
        "format": torch.ones(3),
    }


def assert_same(got, wanted):
    assert type(got) is (torch.Tensor if isinstance(wanted, torch.Tensor) else type(wanted)), (got, wanted)
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        assert getattr(got, "_metadata", None) == getattr(wanted, "_metadata", None)
        assert_same(list(got.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, torch.Tensor | numpy.ndarray):
        assert (got.shape, got.tolist()) == (wanted.shape, wanted.tolist())
        assert got.dtype == wanted.dtype or got.dtype.name == wanted.dtype.name
    else:
        assert repr(got) == repr(wanted)


job = rankrun.init()
if sys.argv[1] == "keep":
    assert job.restore() is None
    job.keep(7, common=make_state(job.rank), own=job.rank or None)
kept = job.restore()
assert kept.step == 7
assert_same(kept.common, make_state(0))
assert kept.common["tensors"][0] is kept.common["tensors"][1]
print(job.rank, kept.own)
