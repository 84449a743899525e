"""Bundles and their views, with no launcher."""

import array
import gc
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import rankrun
from support import hub_model

NUMPY_DTYPES = {
    **{"BOOL": "bool", "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64"},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}
TORCH_DTYPES = NUMPY_DTYPES | {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def is_mapped(address):
    ranges = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


@pytest.mark.parametrize(("name", "dtype"), NUMPY_DTYPES.items())
def test_numpy_views_have_the_dtype_and_values_and_copy_nothing(name, dtype):
    original = np.arange(6).reshape(2, 3).astype(dtype)
    tensor = rankrun.Bundle({"x": original})["x"]
    assert (tensor.dtype, tensor.shape, tensor.nbytes, tensor.device) == (name, (2, 3), original.nbytes, "cpu")
    for view in (tensor.numpy(), np.from_dlpack(tensor)):
        np.testing.assert_array_equal(view, original, strict=True)
        assert view.ctypes.data == tensor.torch().data_ptr()


def torch_dtype(name):
    if not hasattr(torch, name):
        pytest.skip(f"torch {torch.__version__} has no {name}")
    return getattr(torch, name)


def assert_is_view(view, tensor, original):
    assert (view.dtype, view.shape, view.data_ptr()) == (original.dtype, (2, 3), tensor.torch().data_ptr())
    assert torch.equal(view.view(torch.uint8), original.view(torch.uint8))


@pytest.mark.parametrize(("name", "dtype"), TORCH_DTYPES.items())
def test_torch_views_have_the_dtype_and_values_and_copy_nothing(name, dtype):
    original = torch.arange(6).reshape(2, 3).to(torch_dtype(dtype))
    tensor = rankrun.Bundle({"x": original})["x"]
    assert tensor.dtype == name
    assert_is_view(tensor.torch(), tensor, original)


@pytest.mark.parametrize(("name", "dtype"), TORCH_DTYPES.items())
def test_torch_imports_the_same_views_through_dlpack(name, dtype):
    original = torch.arange(6).reshape(2, 3).to(torch_dtype(dtype))
    try:
        torch.to_dlpack(original)
    except (RuntimeError, BufferError):
        pytest.skip(f"the DLPack of torch {torch.__version__} has no {dtype}")
    tensor = rankrun.Bundle({"x": original})["x"]
    for view in (torch.from_dlpack(tensor), torch.from_dlpack(tensor.__dlpack__())):
        assert_is_view(view, tensor, original)


def test_f4_counts_elements_where_torch_counts_pairs():
    packed = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    tensor = rankrun.Bundle({"x": packed.view(torch_dtype("float4_e2m1fn_x2"))})["x"]
    assert (tensor.dtype, tensor.shape) == ("F4", (2, 6))
    assert torch.equal(tensor.torch().view(torch.uint8), packed)


def test_a_dtype_that_a_framework_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(rankrun.UnsupportedError, match='"half" is BF16'):
        rankrun.Bundle({"half": torch.ones(2, dtype=torch.bfloat16)}).numpy()
    header = json.dumps({"six": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]}}).encode()
    (tmp_path / "six.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(3))
    with pytest.raises(rankrun.UnsupportedError, match='"six" is F6_E2M3'):
        rankrun.load(tmp_path / "six.safetensors").torch()


def test_awkward_arrays_arrive_with_their_values():
    grid = np.arange(12.0).reshape(3, 4)
    originals = {
        "scalar": np.float32(3),
        "empty": np.zeros((2, 0, 3)),
        "transposed": grid.T,
        "reversed": grid[::-1],
        "big-endian": grid.astype(">f8"),
        "buffer": array.array("i", [1, 2, 3]),
        "strided": torch.arange(10.0)[1::3],
        "naïve": torch.tensor(2.5),
    }
    bundle = rankrun.Bundle(originals)
    assert list(bundle) == sorted(originals)
    for name, original in originals.items():
        for view in (bundle.numpy()[name], bundle.torch()[name].numpy()):
            assert view.shape == np.shape(original)
            np.testing.assert_array_equal(view, np.asarray(original))
    assert rankrun.Bundle({"z": torch.tensor([1j]).conj()})["z"].numpy()[0] == -1j


@pytest.mark.parametrize("policy", ["readonly", "shared"])
@pytest.mark.parametrize("values", [[1, 2], []])
def test_dlpack_gives_a_writable_copy_when_asked(policy, values):
    tensor = rankrun.Bundle({"x": np.array(values, "i4")}, policy=policy)["x"]
    copy = torch.from_dlpack(tensor.__dlpack__(copy=True))
    copy += 1
    assert (copy.tolist(), tensor.numpy().tolist()) == ([value + 1 for value in values], values)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="from_dlpack has no copy argument")
def test_numpy_may_write_to_its_copy_of_a_readonly_tensor():
    tensor = rankrun.Bundle({"x": np.ones(2)}, policy="readonly")["x"]
    np.from_dlpack(tensor, copy=True)[0] = 2
    assert tensor.numpy().tolist() == [1, 1]


def test_readonly_numpy_views_cannot_be_made_writable():
    tensor = rankrun.Bundle({"x": np.ones(3)}, policy="readonly")["x"]
    for view in (tensor.numpy(), np.from_dlpack(tensor)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 2
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True


@pytest.mark.parametrize(
    "take", [rankrun.Tensor.numpy, rankrun.Tensor.torch, np.from_dlpack, rankrun.Tensor.__dlpack__]
)
def test_the_last_view_keeps_the_memory_and_then_frees_it(take):
    bundle = rankrun.Bundle({"x": np.ones(1 << 20)}, policy="shared")
    address = bundle["x"].numpy().ctypes.data
    view = take(bundle["x"])
    del bundle
    gc.collect()
    assert is_mapped(address)
    del view
    assert not is_mapped(address)


def test_only_the_same_view_of_one_memory_is_tied():
    weight = torch.arange(4.0).reshape(2, 2)
    views = rankrun.Bundle({"z": weight, "a": weight.detach(), "t": weight.T, "copy": weight.clone()}).torch()
    views["a"].fill_(7)
    assert views["z"].tolist() == [[7, 7], [7, 7]]
    assert views["t"].tolist() == [[0, 2], [1, 3]]
    assert views["copy"].tolist() == weight.tolist() == [[0, 1], [2, 3]]


def test_a_saved_bundle_has_its_writes_and_reads_in_safetensors(tmp_path):
    bundle = rankrun.Bundle({"x": torch.zeros(3), "y": torch.ones(2, 2, dtype=torch.int16)})
    bundle["x"].numpy()[1] = 5
    bundle.save(tmp_path / "saved.safetensors")
    expected = {"x": torch.tensor([0.0, 5.0, 0.0]), "y": torch.ones(2, 2, dtype=torch.int16)}
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "saved.safetensors"), expected)
    loaded = rankrun.load(tmp_path / "saved.safetensors", policy="clone")
    torch.testing.assert_close(loaded.torch(), expected)
    assert (loaded["x"].policy, loaded.sender) == ("clone", None)


def test_gpt2_reads_as_the_safetensors_package_reads_it():
    expected = safetensors.torch.load_file(hub_model("openai-community/gpt2") / "model.safetensors")
    views = rankrun.load("hf:openai-community/gpt2", policy="readonly").torch()
    assert views.keys() == expected.keys()
    for name, view in views.items():
        assert view.dtype == expected[name].dtype and torch.equal(view, expected[name]), name


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        ({"x": "text"}, {}, '"x" has type str'),
        ({"x": np.ones(2, dtype=np.complex128)}, {}, '"x" is complex128'),
        ({"x": torch.ones(2, device="meta")}, {}, '"x" is torch.strided on meta'),
        ({"x": torch.ones(2).to_sparse()}, {}, '"x" is torch.sparse_coo'),
        ({"a\0b": np.ones(2)}, {}, "cannot name a tensor"),
        ({}, {"policy": "clon"}, 'unknown policy "clon"'),
        ({}, {"device": "tpu"}, 'unknown device "tpu"'),
    ],
)
def test_bad_input_is_an_error_that_names_it(tensors, options, message):
    with pytest.raises(rankrun.Error, match=message):
        rankrun.Bundle(tensors, **options)


def test_the_librarys_errors_come_with_their_messages(tmp_path):
    with pytest.raises(rankrun.Error, match=r"absent\.safetensors"):
        rankrun.load(tmp_path / "absent.safetensors")


def test_a_tensor_with_no_name_is_refused_with_the_fix():
    with pytest.raises(rankrun.InvalidError, match=r'not a Tensor; pass \{"name": tensor\}'):
        rankrun.Bundle(torch.ones(1))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_is_refused_by_name():
    with pytest.raises(rankrun.UnsupportedError, match='tensor "x" is nested'):
        rankrun.Bundle({"x": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])})
