"""Pickles a call and its result. The memory of the arguments' tensors is left out, for the model to carry."""

from __future__ import annotations

import contextlib
import copyreg
import importlib.util
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import context, spawn
from typing import Any, NamedTuple

from rankrun._errors import InvalidError
from rankrun._memory import is_torch_tensor
from rankrun._spawn import error_files, paths
from rankrun._spawn.arrival import Arrival
from rankrun._spawn.layout import Block, Layout, Place
from rankrun._spawn.process import registered_reducers
from rankrun._spawn.spans import Span, is_array, span_of, span_of_array, span_of_storage, typed_storage

_Reducers = Mapping[type, Callable[[Any], Any]]


@dataclass
class Call:
    """What each rank is to do."""

    preparation: bytes  # multiprocessing's account of the caller: its __main__, sys.path, folder and key
    imports: list[str]  # what is worth importing before the ranks are forked
    environment: dict[str, str]  # the caller's values of variables that the launcher sets too
    pickled: bytes  # the function and its arguments
    by_value: bool  # pickled with cloudpickle, as results must then be
    blocks: list[Block]
    places: dict[Span, Place]
    fd_count: int  # how many descriptors wait in the relay
    error_folder: str
    processes: bytes = b""  # the pickled RankProcess of each rank


class _Inherited(NamedTuple):
    fd: int

    def detach(self) -> int:
        return self.fd


class _Packer:
    """One attempt at pickling. To multiprocessing it is the Popen, through which queues and pipes pass descriptors."""

    DupFd = _Inherited

    def __init__(self, by_value: bool) -> None:
        self.by_value = by_value
        self.owners: dict[Span, Any] = {}
        self.views: dict[Span, list[Any]] = {}
        self.fds: list[int] = []
        self._tensors: dict[int, Any] = {}
        self._last_tensor: Any = None  # pickling a tensor comes to its storage next
        self._arrays: dict[int, tuple[Any, int]] = {}

    def duplicate_for_child(self, fd: int) -> int:
        """Returns its index among those in the relay."""
        self.fds.append(fd)
        return len(self.fds) - 1

    def dumps(self, value: object) -> bytes:
        # torch adds reducers to multiprocessing's that would move the caller's tensors into shared memory.
        extra = registered_reducers()
        reducers = {kind: reducer for kind, reducer in extra.items() if not reducer.__module__.startswith("torch")}
        context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            return _dumps(value, self.by_value, reducers, persistent_id=staticmethod(self._set_aside))
        finally:
            context.set_spawning_popen(None)

    def _set_aside(self, value: Any) -> tuple[Any, ...] | None:
        """What stands in the pickle for a storage, an array or a descriptor, or None for any other object."""
        if type(value) is _Inherited:
            return ("descriptor", value.fd)
        if is_array(value) and (span := span_of_array(value)):
            self.owners.setdefault(span, value)
            if value.flags.writeable:
                self.views.setdefault(span, []).append(value)
            _, number = self._arrays.setdefault(id(value), (value, len(self._arrays)))
            offset_bytes = value.__array_interface__["data"][0] - span.address
            return ("array", number, span, offset_bytes, value.shape, value.dtype, value.strides, type(value))
        if is_torch_tensor(value) and id(value) not in self._tensors:
            self._tensors[id(value)] = value
            self._last_tensor = None if value.is_quantized or value.is_nested else value
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.storage.TypedStorage | torch.UntypedStorage):
            storage = getattr(value, "_untyped_storage", value)
            if span := span_of_storage(storage):
                self.owners[span] = storage
                tensor, self._last_tensor = self._last_tensor, None
                self.views.setdefault(span, []).append(tensor if span_of(tensor) == span else storage)
                return ("storage", span, torch.uint8 if storage is value else value.dtype)
        locks = sys.modules.get("multiprocessing.synchronize")
        if locks and isinstance(value, locks.SemLock) and value._semlock.name is None:
            raise TypeError('only a fork can inherit it; make it with multiprocessing.get_context("spawn")')
        return None


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, arrival: Arrival, fds: Sequence[int]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrival = arrival
        self._fds = fds
        self._arrays: dict[int, Any] = {}

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        if reference[0] == "descriptor":
            return _Inherited(self._fds[reference[1]])
        if reference[0] == "storage":
            return self._arrival.storage(*reference[1:])
        return self._arrays.setdefault(reference[1], self._arrival.array(*reference[2:]))


def pack(fn: Callable[..., object], args: Sequence[Any]) -> tuple[Call, Layout, list[int]]:
    """The call, the layout of its tensors, and the descriptors that its queues and pipes need."""
    preparation = spawn.get_preparation_data("rankrun")
    if not os.path.isfile(preparation.get("init_main_from_path", __file__)):
        del preparation["init_main_from_path"]  # the program came from stdin
    main_name = preparation.get("init_main_from_name", "__main__")
    main_is_importable = "init_main_from_path" in preparation or main_name.rpartition(".")[2] != "__main__"

    packer, pickled = _pickle_call(fn, args, main_is_importable)
    layout = Layout(packer.owners, packer.views, paths.walk(args))
    call = Call(
        preparation=pack_for_child(preparation),
        imports=[name for name in ("numpy", "torch", "torch._dynamo") if name in sys.modules],
        environment={name: os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT") if name in os.environ},
        pickled=pickled,
        by_value=packer.by_value,
        blocks=layout.blocks,
        places=layout.places,
        fd_count=len(packer.fds),
        error_folder=error_files.choose_folder(),
    )
    return call, layout, packer.fds


def pack_for_child(value: object) -> bytes:
    """For what holds the caller's authentication key, which multiprocessing pickles only as it starts a child."""
    return _Packer(by_value=False).dumps(value)


def unpack(call: Call, arrival: Arrival, fds: Sequence[int]) -> tuple[Callable[..., object], Sequence[Any]]:
    fn, args = _Unpacker(call.pickled, arrival, fds).load()
    return fn, args


def pack_result(value: object, call: Call) -> bytes:
    """A rank's result or exception. Its tensors are copied into the pickle."""
    return _dumps(value, call.by_value, {})


def _torch_reducers() -> _Reducers:
    """For what torch itself pickles wrongly."""
    if not (torch := sys.modules.get("torch")):
        return {}

    def reduce_lazy(tensor: Any) -> object:
        return type(tensor), (tensor.requires_grad, tensor.device, tensor.dtype)

    return {
        # It cannot unpickle the untyped storage that it pickles for its newer dtypes, such as float8 and uint16.
        torch.UntypedStorage: lambda storage: typed_storage(storage, torch.uint8).__reduce__(),
        # It leaves out a lazy tensor's device and dtype.
        torch.nn.UninitializedParameter: reduce_lazy,
        torch.nn.UninitializedBuffer: reduce_lazy,
    }


def _dumps(value: object, by_value: bool, reducers: _Reducers, **methods: object) -> bytes:
    base: Any = importlib.import_module("cloudpickle").Pickler if by_value else pickle.Pickler
    inherited = base.dispatch_table if by_value else copyreg.dispatch_table
    # A pickler looks for these as it is made, so they must be its class's.
    pickler = type("Pickler", (base,), {"dispatch_table": {**reducers, **inherited, **_torch_reducers()}, **methods})
    stream = io.BytesIO()
    pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def _pickle_call(fn: object, args: Sequence[Any], main_is_importable: bool) -> tuple[_Packer, bytes]:
    """Functions go by name where the ranks can import them, and otherwise by value, which takes cloudpickle."""
    has_cloudpickle = importlib.util.find_spec("cloudpickle") is not None
    if not has_cloudpickle and not main_is_importable and getattr(fn, "__module__", None) == "__main__":
        raise InvalidError("fn is defined where the ranks cannot import it; move it to a file, or install cloudpickle")
    if has_cloudpickle and main_is_importable:
        with contextlib.suppress(Exception):
            packer = _Packer(by_value=False)
            return packer, packer.dumps((fn, args))
    packer = _Packer(by_value=has_cloudpickle)
    try:
        return packer, packer.dumps((fn, args))
    except Exception as error:
        path, value = _find_culprit({"fn": fn, "args": args}, packer.by_value)
        advice = "; closures and lambdas need cloudpickle installed" if callable(value) and not packer.by_value else ""
        raise InvalidError(f"{path} ({type(value).__name__}) cannot travel to the ranks: {error}{advice}") from error


def _failure_of(value: object, by_value: bool) -> Exception | None:
    try:
        _Packer(by_value).dumps(value)
    except Exception as error:
        return error
    return None


def _find_culprit(value: object, by_value: bool) -> tuple[str, object]:
    """The innermost part of `value` that fails to be pickled as the whole does, with its path."""
    failure = repr(_failure_of(value, by_value))
    path: list[str] = []
    visited = {id(value)}
    while True:
        for key, item in paths.children(value):
            if id(item) not in visited and repr(_failure_of(item, by_value)) == failure:
                path.append(str(key))
                visited.add(id(item))
                value = item
                break
        else:
            return ".".join(path), value
