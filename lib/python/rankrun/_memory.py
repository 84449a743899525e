"""Finds the memory behind the arrays that users hand in, without importing their frameworks."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any, NamedTuple

from rankrun._dtypes import FROM_NUMPY, FROM_TORCH
from rankrun._errors import InvalidError, UnsupportedError
from rankrun._tensor import CPU, Tensor


class Memory(NamedTuple):
    """Elements in row-major order with no gaps, valid while `owner` lives."""

    owner: object
    address: int
    nbytes: int
    dtype: str
    shape: tuple[int, ...]
    device: int = CPU
    is_writable: bool = True  # False for a copy too, since writes would not reach the user's array


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_lazy(tensor: object) -> bool:
    """Whether it is a parameter or buffer that gets its shape and memory at its module's first call."""
    return isinstance(tensor, sys.modules["torch"].nn.parameter.UninitializedTensorMixin)


def memory_of(value: Any, label: str) -> Memory:
    """The memory of `value`, or of a copy if it is not contiguous. Errors call it `label`."""
    if isinstance(value, Tensor):
        is_writable = value.policy != "readonly"
        return Memory(value, value._address, value.nbytes, value.dtype, value.shape, value._ordinal, is_writable)
    if is_torch_tensor(value):
        return _memory_of_torch(value, label)
    return _memory_of_array(value, label)


def plain_torch_memory(value: Any) -> tuple[int, str, tuple[int, ...]] | None:
    """The address, dtype and shape of an ordinary contiguous CPU tensor: a fast path for the usual case."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or not value.is_cpu:
        return None
    try:
        address, dtype = value.data_ptr(), _plain_dtype(value.dtype)
        return (
            (address, dtype, value.shape)
            if address and dtype and value.is_contiguous() and not value.is_neg()
            else None
        )
    except RuntimeError:  # sparse and nested tensors have no one address or shape
        return None


@cache
def _plain_dtype(torch_dtype: object) -> str | None:
    name = FROM_TORCH.get(str(torch_dtype))
    return None if name in ("F4", "C64") else name  # F4 is packed in pairs; C64 may be a conjugate view


def identity_of(value: Any, memory: Memory) -> object:
    """Equal for two values exactly if they are the same view of the same memory."""
    if is_torch_tensor(value) and memory.owner is value:
        return (memory.address, memory.dtype, memory.shape)
    if isinstance(value, Tensor):
        return (value._address, value.dtype, value.shape)
    if is_torch_tensor(value):
        return (value.data_ptr(), value.dtype, value.shape, value.stride(), value.is_conj(), value.is_neg())
    if interface := getattr(value, "__array_interface__", None):
        return tuple(interface.get(key) for key in ("data", "typestr", "shape", "strides"))
    return id(value)


def describe_torch(tensor: Any, label: str) -> tuple[str, tuple[int, ...]]:
    """Its dtype and shape as safetensors has them, if it can be stored at all."""
    if is_lazy(tensor):
        raise InvalidError(f"{label} is lazy, and has no values yet; run its module on a batch first")
    dtype = FROM_TORCH.get(str(tensor.dtype))
    if dtype is None:
        raise UnsupportedError(f"{label} is {tensor.dtype}, a dtype that safetensors does not have")
    layout = "nested" if tensor.is_nested else tensor.layout
    if layout != sys.modules["torch"].strided or tensor.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"{label} is {layout} on {tensor.device}; it must be dense, on the CPU or a GPU")
    if tensor.numel() and not tensor.data_ptr():
        raise UnsupportedError(f"{label} is a {type(tensor).__name__} with no memory of its own; pass a plain tensor")
    shape = tuple(tensor.shape)
    if dtype == "F4":
        shape = (*shape[:-1], shape[-1] * 2) if shape else (2,)
    return dtype, shape


def _memory_of_torch(tensor: Any, label: str) -> Memory:
    dtype, shape = describe_torch(tensor, label)
    dense = tensor.resolve_conj().resolve_neg().contiguous()
    if dense.is_cuda:
        sys.modules["torch"].cuda.synchronize(dense.device)
    nbytes = dense.numel() * dense.element_size()
    return Memory(dense, dense.data_ptr(), nbytes, dtype, shape, dense.get_device(), dense is tensor)


def _memory_of_array(value: Any, label: str) -> Memory:
    import numpy

    if isinstance(value, numpy.ndarray | numpy.generic):
        original = numpy.asarray(value)
    elif hasattr(value, "__dlpack__"):
        original = numpy.from_dlpack(value)
    else:
        try:
            original = numpy.asarray(memoryview(value))
        except TypeError:
            raise InvalidError(f"{label} has type {type(value).__name__}; give a tensor, array or buffer") from None
    dtype = FROM_NUMPY.get(original.dtype.str[1:])
    if dtype is None:
        raise UnsupportedError(f"{label} is {original.dtype}, a dtype that safetensors does not have")
    dense = numpy.asarray(original, dtype=original.dtype.newbyteorder("="), order="C")
    address = dense.__array_interface__["data"][0]
    is_original = address == original.__array_interface__["data"][0] and not isinstance(value, numpy.generic)
    return Memory(dense, address, dense.nbytes, dtype, dense.shape, CPU, is_original and dense.flags.writeable)
