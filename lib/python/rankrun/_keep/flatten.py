"""Turns a state into the specs of its tensors, and copies nothing that lies in host memory as it is to be stored."""

from __future__ import annotations

import json
import sys
from collections import Counter, OrderedDict
from typing import Any

from rankrun import _native
from rankrun._dtypes import FROM_NUMPY
from rankrun._errors import InvalidError, UnsupportedError
from rankrun._keep import STRUCTURE
from rankrun._memory import describe_torch, is_torch_tensor, plain_torch_memory
from rankrun._workarounds import dtensor

Path = tuple[object, ...]

_PLAIN_TYPES = {type(None), bool, int, float, str}
_KINDS = "tensors, arrays, numbers, strings, bytes and None, in dicts, lists and tuples"


class Flattened:
    """A state as specs. It keeps the state's tensors alive, since the specs have only their addresses."""

    def __init__(self, label: str, state: object) -> None:
        self._label = label
        self._specs: list[_native.Spec] = []
        self._values: list[Any] = []
        self._names = {STRUCTURE, "__metadata__"}
        self._name_of: dict[object, str] = {}  # by the memory that a tensor views
        self._ancestors: set[int] = set()
        text = json.dumps(self._encode(state, ()), separators=(",", ":"), check_circular=False).encode()
        self._specs.append((STRUCTURE, "U8", (len(text),), _native.address_of(text), None))
        self._values.append(text)

    def part(self) -> _native.Part:
        return self._specs, self._fetch

    def _fetch(self, index: int, to: memoryview) -> None:
        value = self._values[index]
        if is_torch_tensor(value):
            torch = sys.modules["torch"]
            torch.frombuffer(to, dtype=value.dtype).view(value.shape).copy_(value.detach())
        else:
            sys.modules["numpy"].frombuffer(to, value.dtype.newbyteorder("=")).reshape(value.shape)[...] = value

    def _encode(self, value: Any, path: Path) -> object:
        kind = type(value)
        if kind in _PLAIN_TYPES:
            return value
        if plain := plain_torch_memory(value):
            return {"torch": self._add(value, path, *plain, plain)}
        if isinstance(value, dict | list | tuple):
            return self._encode_container(value, path)
        if is_torch_tensor(value):
            return self._encode_tensor(value, path)
        if (numpy := sys.modules.get("numpy")) and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
            return {"numpy" if kind is numpy.ndarray else "numpy_scalar": self._add_array(numpy.asarray(value), path)}
        if kind in (bytes, bytearray):
            data = bytes(value)
            return {kind.__name__: self._add(data, path, _native.address_of(data), "U8", (len(data),), id(data))}
        if isinstance(value, int | float | str):  # json writes a subclass, such as an IntEnum, as the plain type
            return value
        if kind is complex:
            return {"complex": [value.real, value.imag]}
        fix = "keep its state_dict()" if hasattr(value, "state_dict") else f"a state is made of {_KINDS}"
        raise InvalidError(f"{self._describe(path)} is a {kind.__name__}, which cannot be kept; {fix}")

    def _encode_container(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...], path: Path) -> object:
        if id(value) in self._ancestors:
            raise InvalidError(f"{self._describe(path)} contains itself, and so cannot be kept")
        self._ancestors.add(id(value))
        encoded: object
        if isinstance(value, dict):
            items = [[self._encode(key, (*path, key)), self._encode(item, (*path, key))] for key, item in value.items()]
            if type(value) is OrderedDict:  # a module's state dict has its layers' versions in an attribute
                encoded = {"ordered_dict": [items, self._encode(vars(value), (*path, "__dict__"))]}
            else:
                encoded = {"counter" if type(value) is Counter else "dict": items}
        else:
            elements = [self._encode(item, (*path, index)) for index, item in enumerate(value)]
            encoded = elements if isinstance(value, list) else {"tuple": elements}
        self._ancestors.remove(id(value))
        return encoded

    def _encode_tensor(self, tensor: Any, path: Path) -> object:
        if dtensor.is_dtensor(tensor):
            if self._label == "common" and not all(placement.is_replicate() for placement in tensor.placements):
                raise InvalidError(
                    f"{self._describe(path)} is a DTensor, of which each rank has a shard; put it in own"
                )
            local = tensor.detach().to_local()
            return {"dtensor": [self._encode(local, path), dtensor.describe(tensor, self._describe(path))]}
        dtype, shape = describe_torch(tensor, self._describe(path))
        is_in_place = tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
        view = (tensor.device, tensor.data_ptr(), dtype, shape, tensor.stride(), tensor.is_conj(), tensor.is_neg())
        return {"torch": self._add(tensor, path, tensor.data_ptr() if is_in_place else 0, dtype, shape, view)}

    def _add_array(self, array: Any, path: Path) -> str:
        dtype = FROM_NUMPY.get(array.dtype.str[1:])
        if dtype is None:
            raise UnsupportedError(f"{self._describe(path)} is {array.dtype}, a dtype that safetensors does not have")
        address = array.__array_interface__["data"][0] if array.flags.c_contiguous and array.dtype.isnative else 0
        return self._add(array, path, address, dtype, array.shape, id(array))

    def _add(self, value: object, path: Path, address: int, dtype: str, shape: tuple[int, ...], view: object) -> str:
        """Returns the tensor's name: its path, made unique. A view that was seen before keeps its first name."""
        if view in self._name_of:
            return self._name_of[view]
        name = ".".join(map(str, path)).encode(errors="replace").decode().replace("\0", "?") or self._label
        if name in self._names:
            name = f"{name}#{len(self._specs)}"
        while name in self._names:
            name += "#"
        self._names.add(name)
        self._name_of[view] = name
        self._specs.append((name, dtype, shape, address, None))
        self._values.append(value)
        return name

    def _describe(self, path: Path) -> str:
        return self._label + "".join(f"[{key!r}]" for key in path)
