"""Turns a restored bundle back into the state that was kept. Its tensors and arrays are views of the bundle."""

from __future__ import annotations

import ctypes
import json
from collections import Counter, OrderedDict
from functools import cached_property
from typing import Any

from rankrun._bundle import Bundle
from rankrun._errors import InvalidError
from rankrun._keep import STRUCTURE
from rankrun._workarounds import dtensor


def rebuild(bundle: Bundle) -> Any:
    """What a C program kept has no structure, and stays a bundle."""
    if STRUCTURE not in bundle:
        return bundle
    builder = _Builder(bundle)
    return builder.decode(json.loads(builder.read_bytes(STRUCTURE)))


class _Builder:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._meshes = dtensor.MeshFinder()

    @cached_property
    def _tensors(self) -> dict[str, Any]:
        return self._bundle.torch()

    def read_bytes(self, name: str) -> bytes:
        tensor = self._bundle[name]
        return ctypes.string_at(tensor._address, tensor.nbytes)

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(element) for element in node]
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        match kind:
            case "torch":
                return self._tensors[content]
            case "dict":
                return dict(self.decode(content))
            case "tuple":
                return tuple(self.decode(content))
            case "ordered_dict":
                items, attributes = self.decode(content)
                ordered = OrderedDict(items)
                vars(ordered).update(attributes)
                return ordered
            case "counter":
                return Counter(dict(self.decode(content)))
            case "numpy":
                return self._bundle[content].numpy()
            case "numpy_scalar":
                return self._bundle[content].numpy()[()]
            case "bytes":
                return self.read_bytes(content)
            case "bytearray":
                return bytearray(self.read_bytes(content))
            case "complex":
                return complex(*content)
            case "dtensor":
                return dtensor.rebuild(self.decode(content[0]), content[1], self._meshes)
        raise InvalidError(f'the kept state has a "{kind}", which this rankrun does not know; upgrade it')
