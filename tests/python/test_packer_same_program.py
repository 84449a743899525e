"""The packer as load_once uses it, between ranks of one program. No test here starts a process."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import rankrun
from rankrun._packer import SameProgram, pack, tensor_names, unpack


def pack_result(build, prefix=None):
    program = SameProgram(build)
    value = build()
    return pack(value, names=tensor_names(value, prefix), same_program=program)


def receive(packed, build, policy="clone"):
    movable, host_only = packed.layout.make_bundles()
    bundle = rankrun.Bundle({**movable, **host_only}, policy=policy)
    return unpack(packed.pickled, bundle, same_program=SameProgram(build)).value


def travel(build):
    return receive(pack_result(build), build)


def test_a_tensor_is_named_by_its_module_then_by_its_path_then_with_the_prefix():
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    names = [name for name, _ in tensor_names({"net": model, "ids": [np.ones(1)], "words": ["a"]}, "p")]
    assert names == ["0.weight", "ids.0", "net.0.weight", "p.0.weight", "p.ids.0", "p.net.0.weight"]
    assert [name for name, _ in tensor_names(model, None)] == ["0.weight"]
    assert [name for name, _ in tensor_names(np.ones(1), "corpus")] == ["corpus"]


def test_arrays_and_memory_that_a_reducer_made_stay_on_the_host():
    def build():
        both = torch.ones(2)
        return {"free": torch.ones(3), "both": both, "array": both.numpy(), "generator": torch.Generator()}

    movable, host_only = pack_result(build, "p").layout.make_bundles()
    assert set(movable) == {"free", "p.free"} and movable["free"].policy == "readonly"
    assert {name.partition(".")[0] for name in host_only} == {"both", "array", "p", "unnamed"}
    assert travel(build)["free"].tolist() == [1, 1, 1]


def test_a_result_with_no_tensors_has_two_empty_bundles():
    assert [len(bundle) for bundle in pack_result(lambda: {"a": 1}).layout.make_bundles()] == [0, 0]
    assert travel(lambda: {"a": 1}) == {"a": 1}


@pytest.mark.parametrize("extra", [None, lambda: None], ids=["pickle", "cloudpickle"])
def test_the_original_is_freed_without_the_garbage_collector(extra):
    value = [nn.Linear(2, 2), np.ones(2), extra]
    references = [weakref.ref(part) for part in (value[0], value[0].weight, value[1])]
    gc.disable()
    try:
        packed = pack(value, names=tensor_names(value, None), same_program=SameProgram(list))
        bundles = packed.layout.make_bundles()
        del value, packed
        assert all(bundles) and [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
