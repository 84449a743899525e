"""Pickles an object without the memory of its tensors and arrays, and notes where that memory is."""

from __future__ import annotations

import contextlib
import copyreg
import importlib.util
import io
import operator
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from rankrun._errors import InvalidError
from rankrun._memory import is_torch_tensor
from rankrun._packer import collector, imports, paths
from rankrun._packer.layout import Layout
from rankrun._packer.reducers import reduce
from rankrun._packer.references import Reference, References
from rankrun._packer.same_program import SameProgram
from rankrun._packer.spans import is_array, span_of, span_of_storage
from rankrun._workarounds.huggingface import class_states
from rankrun._workarounds.pickling import next_hook_id, torch_reducers, unwrap_storage

Reducers = Mapping[type, Callable[[Any], Any]]

# Most of any pickle, and never set aside.
_COMMON_TYPES = {str, int, bool, float, type(None), tuple, list, dict, set, OrderedDict}


class Packed(NamedTuple):
    pickled: bytes  # for unpack()
    layout: Layout  # makes the bundle, and until then keeps the memory alive
    external: list[Any]  # the objects that `is_external` chose
    by_value: bool  # whether cloudpickle was used


def has_cloudpickle() -> bool:
    return importlib.util.find_spec("cloudpickle") is not None


@collector.paused()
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
    installed. With `same_program` it is used only for those that have no name, and more of the object is kept.
    """

    def pickling(by_value: bool) -> _Pickling:
        return _Pickling(by_value, reducers or {}, is_external, same_program)

    by_value, done = has_cloudpickle(), None
    if by_value and not prefer_by_value and not same_program:
        with contextlib.suppress(Exception):
            done = pickling(False).run(value)
    try:
        done = done or pickling(by_value).run(value)
    except Exception as error:
        path, part = _find_failing_part(value, lambda: pickling(by_value))
        advice = "; closures and lambdas need cloudpickle installed" if callable(part) and not by_value else ""
        raise InvalidError(f"{path} ({type(part).__name__}) cannot travel to the ranks: {error}{advice}") from error

    layout = Layout(done.references.sources, paths.walk(value) if names is None else names, unnamed_prefix)
    found_at = imports.record(same_program.sys_path) if same_program else None
    pickled = envelope(done.stream.getvalue(), layout, found_at)
    return Packed(pickled, layout, done.external, done.by_value)


def envelope(body: bytes, layout: Layout, found_at: object = None) -> bytes:
    """What unpack() takes. `body` has two pickles: the object, and the global state that it needs."""
    places = [(source.block, source.offset_bytes, span.nbytes, span.device) for span, source in layout.sources.items()]
    return pickle.dumps(([block.names[0] for block in layout.blocks], places, found_at, body))


def pickle_with_tensors(value: object, by_value: bool) -> bytes:
    """An ordinary pickle, for pickle.loads(), with the tensors copied into it."""
    stream = io.BytesIO()
    _make_pickler(stream, by_value, {}).dump(value)
    return stream.getvalue()


def _make_pickler(
    stream: io.BytesIO,
    by_value: bool,
    reducers: Reducers,
    same_program: SameProgram | None = None,
    set_aside: Callable[[Any], object] = lambda _: None,
) -> pickle.Pickler:
    base: Any = importlib.import_module("cloudpickle").Pickler if by_value else pickle.Pickler
    table = {**reducers, **(base.dispatch_table if by_value else copyreg.dispatch_table), **torch_reducers()}

    class Pickler(base):  # type: ignore[misc]
        # A pickler reads these in its constructor. Only the garbage collector frees a class, so it is the instance that
        # holds `set_aside`, and through it the object's memory.
        dispatch_table = table
        persistent_id = property(operator.attrgetter("set_aside"))

        def __init__(self, set_aside: object) -> None:
            self.set_aside = set_aside
            super().__init__(stream, pickle.HIGHEST_PROTOCOL)

        def reducer_override(self, value: object) -> Any:
            if (reduced := reduce(value, by_value, same_program)) is not None:
                return reduced
            return super().reducer_override(value) if by_value else NotImplemented

    return Pickler(set_aside)


class _Pickling:
    """One attempt at pickling an object, and what it set aside."""

    def __init__(
        self,
        by_value: bool,
        reducers: Reducers,
        is_external: Callable[[Any], bool] | None,
        same_program: SameProgram | None,
    ) -> None:
        self.by_value = by_value
        self.stream = io.BytesIO()
        self.references = References()
        self.external: list[Any] = []
        self._reducers = reducers
        self._is_external = is_external
        self._same_program = same_program
        # These hold their objects, so that no id is reused.
        self._tensors: dict[int, Any] = {}
        self._classes: dict[int, type] = {}
        self._last_tensor: Any = None  # pickle reaches a tensor's storage straight after the tensor

    def run(self, value: object, visited: dict[int, object] | None = None) -> _Pickling:
        """Writes the body of the envelope. `visited` gets the object's parts, in order."""

        def visit(part: object) -> object:
            if visited is not None and not paths.is_trivial(part):
                visited.setdefault(id(part), part)
            return self._set_aside(part)

        set_aside = self._set_aside if visited is None else visit
        pickler = _make_pickler(self.stream, self.by_value, self._reducers, self._same_program, set_aside)
        pickler.dump(value)
        pickler.dump((next_hook_id(), class_states(self._classes.values())))
        return self

    def _set_aside(self, value: Any) -> Reference | None:
        """The persistent id of what stays out of the pickle. None has pickle save the object itself."""
        if type(value) in _COMMON_TYPES:
            return None
        if issubclass(type(value), type):
            self._classes[id(value)] = value
        if self._same_program and self.by_value and (path := self._same_program.path_of(value)):
            return ("own", path)
        if type(value) is type:
            return None
        if is_torch_tensor(value):
            if id(value) not in self._tensors:
                self._tensors[id(value)] = value
                self._last_tensor = None if value.is_quantized or value.is_nested else value
        elif is_array(value):
            return self.references.to_array(value, bool(self._same_program) and not value.flags.writeable)
        elif unwrapped := unwrap_storage(value):
            return self._set_storage_aside(*unwrapped)
        elif self._is_external and self._is_external(value):
            self.external.append(value)
            return ("external", len(self.external) - 1)
        return None

    def _set_storage_aside(self, storage: Any, dtype: Any) -> Reference | None:
        tensor, self._last_tensor = self._last_tensor, None
        view = tensor if span_of(tensor) == span_of_storage(storage) else storage
        if reference := self.references.to_storage(storage, dtype, view):
            return reference
        can_follow = self._same_program and tensor is not None and storage.device.type in ("cpu", "cuda")
        return ("empty", storage.device.type, dtype) if can_follow else None


def _find_failing_part(value: object, pickling: Callable[[], _Pickling]) -> tuple[str, object]:
    """The path of the innermost part of `value` that fails to be pickled as the whole does, and that part."""

    def failure_of(part: object, visited: dict[int, object] | None = None) -> str | None:
        try:
            pickling().run(part, visited)
        except Exception as error:
            return repr(error)
        return None

    visited: dict[int, object] = {}
    failure = failure_of(value, visited)
    found: dict[int, str] = {}
    for path, part in paths.walk(value):
        found.setdefault(id(part), path)
    # Pickling stopped at the culprit, so it is the last of these, unless it has no path.
    for part in reversed(visited.values()):
        if part is not value and id(part) in found and failure_of(part) == failure:
            return found[id(part)], part
    return "the object", value
