"""Pickles an object without the memory of its tensors and arrays, and notes where that memory is."""

from __future__ import annotations

import contextlib
import copyreg
import importlib.util
import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from rankrun._errors import InvalidError
from rankrun._memory import is_torch_tensor
from rankrun._packer import paths
from rankrun._packer.layout import Layout, Source
from rankrun._packer.same_program import SameProgram
from rankrun._packer.spans import Span, is_array, span_of, span_of_array, span_of_storage
from rankrun._workarounds.pickling import torch_reducers, unwrap_storage

Reducers = Mapping[type, Callable[[Any], Any]]

_COMMON_TYPES = {str, int, bool, float, type(None), tuple, list, dict, type}  # most of any pickle, and never set aside


class Packed(NamedTuple):
    pickled: bytes  # for unpack()
    layout: Layout  # makes the bundle, and until then keeps the memory alive
    external: list[Any]  # the objects that `is_external` chose
    by_value: bool  # whether cloudpickle was used


def has_cloudpickle() -> bool:
    return importlib.util.find_spec("cloudpickle") is not None


def pack(
    value: object,
    *,
    names: Iterable[tuple[str, Any]] | None = None,
    unnamed_prefix: str = "unnamed",
    reducers: Reducers | None = None,
    is_external: Callable[[Any], bool] | None = None,
    prefer_by_value: bool = False,
    same_program: SameProgram | None = None,
) -> Packed:
    """Raises an InvalidError that gives the path of whatever cannot be pickled.

    `names` pairs tensors and arrays with their names in the bundle; by default those are their paths from `value`.
    Memory that gets no name is called `unnamed_prefix` and a number. `reducers` add to pickle's own. An object for
    which `is_external` is true stays out of the pickle, and the caller must bring it to unpack() in some other way.

    Functions and classes are pickled by name. If that fails, or with `prefer_by_value`, cloudpickle is used where it is
    installed.
    """

    def attempt(part: object, by_value: bool) -> _Pickling:
        return _Pickling(part, by_value, reducers or {}, is_external)

    by_value, done = has_cloudpickle(), None
    if by_value and not prefer_by_value:
        with contextlib.suppress(Exception):
            done = attempt(value, False)
    try:
        done = done or attempt(value, by_value)
    except Exception as error:
        path, part = _find_failing_part(value, lambda part: attempt(part, by_value))
        advice = "; closures and lambdas need cloudpickle installed" if callable(part) and not by_value else ""
        raise InvalidError(f"{path} ({type(part).__name__}) cannot travel to the ranks: {error}{advice}") from error

    layout = Layout(done.sources, paths.walk(value) if names is None else names, unnamed_prefix)
    places = [(source.block, source.offset_bytes, span.nbytes, span.device) for span, source in layout.sources.items()]
    pickled = pickle.dumps(([block.names[0] for block in layout.blocks], places, done.pickled))
    return Packed(pickled, layout, done.external, done.by_value)


def pickle_with_tensors(value: object, by_value: bool) -> bytes:
    """An ordinary pickle, for pickle.loads(), with the tensors copied into it."""
    return _dumps(value, by_value, {})


def _dumps(value: object, by_value: bool, reducers: Reducers, **methods: object) -> bytes:
    base: Any = importlib.import_module("cloudpickle").Pickler if by_value else pickle.Pickler
    inherited = base.dispatch_table if by_value else copyreg.dispatch_table
    # A pickler reads these attributes in its constructor, so they must be set on its class.
    pickler = type("Pickler", (base,), {"dispatch_table": {**reducers, **inherited, **torch_reducers()}, **methods})
    stream = io.BytesIO()
    try:
        pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    finally:
        for name in methods:  # only the garbage collector frees a class, and these hold the object's memory
            delattr(pickler, name)
    return stream.getvalue()


class _Pickling:
    """One attempt at pickling an object, and what it set aside."""

    def __init__(
        self, value: object, by_value: bool, reducers: Reducers, is_external: Callable[[Any], bool] | None
    ) -> None:
        self.by_value = by_value
        self.sources: dict[Span, Source] = {}
        self.external: list[Any] = []
        self._is_external = is_external
        # Both hold their objects, so that no id is reused.
        self._tensors: dict[int, Any] = {}
        self._arrays: dict[int, tuple[Any, int]] = {}
        self._last_tensor: Any = None  # pickle reaches a tensor's storage straight after the tensor
        self.pickled = _dumps(value, by_value, reducers, persistent_id=staticmethod(self._set_aside))

    def _set_aside(self, value: Any) -> tuple[Any, ...] | None:
        """The persistent id of a storage, an array or an external object. None has pickle save the object itself."""
        if type(value) in _COMMON_TYPES:
            return None
        if is_torch_tensor(value):
            if id(value) not in self._tensors:
                self._tensors[id(value)] = value
                self._last_tensor = None if value.is_quantized or value.is_nested else value
        elif is_array(value):
            return self._set_array_aside(value)
        elif unwrapped := unwrap_storage(value):
            return self._set_storage_aside(*unwrapped)
        elif self._is_external and self._is_external(value):
            self.external.append(value)
            return ("external", len(self.external) - 1)
        return None

    def _set_array_aside(self, array: Any) -> tuple[Any, ...] | None:
        if not (span := span_of_array(array)):
            return None
        source = self.sources.setdefault(span, Source(len(self.sources), array, []))
        source.host_only = True
        if array.flags.writeable:
            source.views.append(array)
        _, number = self._arrays.setdefault(id(array), (array, len(self._arrays)))
        offset_bytes = array.__array_interface__["data"][0] - span.address
        return ("array", number, source.index, offset_bytes, array.shape, array.dtype, array.strides, type(array))

    def _set_storage_aside(self, storage: Any, dtype: Any) -> tuple[Any, ...] | None:
        if not (span := span_of_storage(storage)):
            return None
        source = self.sources.setdefault(span, Source(len(self.sources), storage, []))
        source.owner = storage  # in place of an array that covers the same bytes
        tensor, self._last_tensor = self._last_tensor, None
        source.views.append(tensor if span_of(tensor) == span else storage)
        return ("storage", source.index, dtype)


def _find_failing_part(value: object, attempt: Callable[[object], object]) -> tuple[str, object]:
    """The path of the innermost part of `value` on which `attempt` fails as it does on the whole, and that part."""

    def failure_of(part: object) -> str | None:
        try:
            attempt(part)
        except Exception as error:
            return repr(error)
        return None

    failure = failure_of(value)
    path: list[str] = []
    visited = {id(value)}
    while True:
        for key, item in paths.children(value):
            if id(item) not in visited and failure_of(item) == failure:
                path.append(str(key))
                visited.add(id(item))
                value = item
                break
        else:
            return ".".join(path) or "the object", value
