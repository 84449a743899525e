"""The packer, which turns an object into a bundle and a pickle, and back. No test here starts a process."""

import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

import rankrun
from rankrun._packer import pack, packing, references, spans, unpack
from support import open_bundle


def round_trip(value, **options):
    """A copy of `value`, and the writable bundle that it is a view of."""
    packed = pack(value, **options)
    bundle = open_bundle(packed.layout, policy="clone")
    return unpack(packed.pickled, bundle).value, bundle


def test_the_bundle_has_the_memory_as_it_was_made_and_the_pickle_stays_small():
    state = {"tensor": torch.ones(100_000), "array": np.ones(100_000)}
    packed = pack(state)
    bundle = open_bundle(packed.layout)
    state["tensor"] += 1
    copy = unpack(packed.pickled, bundle).value
    assert len(packed.pickled) < 1000
    assert copy["tensor"].sum() == copy["array"].sum() == 100_000
    assert copy["tensor"].data_ptr() == bundle["tensor"].torch().data_ptr()
    assert bundle["array"].policy == "readonly" and not copy["array"].flags.writeable


def test_a_modules_tensors_keep_their_names_and_ties():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2)).eval()
    model[2].weight = model[0].weight
    copy, bundle = round_trip(model)
    assert set(bundle) == set(model.state_dict())
    assert bundle["0.weight"].torch().data_ptr() == bundle["2.weight"].torch().data_ptr()
    assert copy[2].weight is copy[0].weight and not copy.training
    batch = torch.randn(3, 2)
    assert torch.equal(copy(batch), model(batch))


def test_tensors_and_arrays_that_overlap_still_do():
    grid = torch.zeros(4, 4)
    (whole, corner, row, again), _ = round_trip([grid, grid[2:, 1::2].T, row := grid.numpy()[3, ::-1], row])
    assert (corner.stride(), corner.storage_offset(), row.strides) == ((2, 4), 9, (-4,)) and again is row
    corner.fill_(7)
    assert whole[2].tolist() == [0, 7, 0, 7] and row.tolist() == [7, 0, 7, 0]
    assert not grid.any()


def test_an_array_stays_aligned_when_its_block_starts_at_an_odd_address():
    numbers = np.arange(4.0)
    (_, copy), _ = round_trip([numbers.view("u1")[3:], numbers[1:]])
    assert copy.flags.aligned and copy.tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2, torch.uint16, torch.bool, torch.cdouble])
def test_a_tensor_keeps_its_dtype(dtype):
    copy, _ = round_trip(torch.ones(3).to(dtype))
    assert copy.dtype == dtype and copy.tolist() == [1, 1, 1]


def test_what_has_no_plain_memory_travels_in_the_pickle():
    masked = np.ma.masked_array([1, 2], [True, False])
    copy, bundle = round_trip([torch.empty(0, 2), torch.empty(2, device="meta"), np.array([None]), masked, "text"])
    assert len(bundle) == 0
    assert (copy[0].shape, copy[1].is_meta, copy[2][0], copy[3].tolist()) == ((0, 2), True, None, [None, 2])


def test_memory_that_gets_no_name_is_numbered():
    named, other = np.ones(1), np.ones(1)
    for name in ("given", "rest.0", "rest.1"):
        copy, bundle = round_trip([named, other], names=[(name, named)], unnamed_prefix="rest")
        assert [each.startswith("rest.") for each in bundle if each != name] == [True]
        assert not np.shares_memory(*copy)


def test_external_objects_stay_out_and_are_replaced():
    lock = threading.Lock()
    packed = pack({"lock": lock}, is_external=lambda value: value is lock)
    assert packed.external == [lock]
    assert unpack(packed.pickled, {}, ["other"]).value == {"lock": "other"}


def test_cloudpickle_is_used_only_where_it_is_needed():
    counts = np.ones(2)
    assert not pack([len, counts]).by_value
    assert pack([len], prefer_by_value=True).by_value
    closure, bundle = round_trip(lambda: counts)
    assert np.shares_memory(closure(), bundle["unnamed.0"].numpy())


def test_what_cannot_be_pickled_is_refused_by_its_path(monkeypatch):
    with pytest.raises(rankrun.InvalidError, match=r"^logger\.1 \(lock\) cannot travel"):
        pack({"logger": [1, threading.Lock()]})
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    with pytest.raises(rankrun.InvalidError, match=r"^the object \(function\) .*need cloudpickle"):
        pack(lambda: None)


def test_memory_on_a_gpu_is_copied_into_a_bundle_on_the_host(monkeypatch):
    state = {"far": torch.arange(5000.0), "near": torch.ones(2)}

    def with_a_pretended_gpu(storage, real=spans.span_of_storage):
        return real(storage)._replace(device="cuda:0" if storage.nbytes() > 8 else "cpu")

    for module in (spans, packing, references):
        monkeypatch.setattr(module, "span_of_storage", with_a_pretended_gpu)
    packed = pack(state)
    bundle = open_bundle(packed.layout)
    assert (pack([state["far"]]).layout.device(), packed.layout.device()) == ("cuda:0", "cpu")
    torch.testing.assert_close({name: view.view(torch.float32) for name, view in bundle.torch().items()}, state)
    with pytest.raises(rankrun.UnsupportedError, match='"far" is on cuda:0'):
        unpack(packed.pickled, bundle)
