"""What the caller of spawn tells its ranks: the function, its arguments, and how to resemble the caller."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing import context, spawn
from typing import Any, NamedTuple

from rankrun._errors import InvalidError
from rankrun._packer import has_cloudpickle, pack, paths
from rankrun._packer.layout import Layout
from rankrun._spawn import error_files
from rankrun._spawn.gpu_arguments import Offer
from rankrun._workarounds import cpython, startup
from rankrun._workarounds.modules import named_tensors


@dataclass
class Call:
    preparation: bytes  # multiprocessing's description of the caller: its __main__, sys.path, folder and key
    imports: list[str]  # what is worth importing before the ranks are forked
    environment: dict[str, str]  # the caller's values of variables that the launcher sets too
    pickled: bytes  # from the packer: {"fn": ..., "args": ...}
    by_value: bool  # pickled with cloudpickle, as results must then be
    has_model: bool  # the packer's bundle is the job's model, unless it would be empty
    fd_count: int  # how many descriptors the arguments have; those of the offers follow them through fd_passing
    error_folder: str
    processes: bytes = b""  # the pickled RankProcess of each rank
    offers: list[Offer] = field(default_factory=list)


class PassedFd(NamedTuple):
    """The descriptor of a queue, pipe or socket, in the form in which multiprocessing's reducers expect it."""

    fd: int

    def detach(self) -> int:
        return self.fd


class _Popen:
    """As much of a multiprocessing Popen as its reducers use."""

    DupFd = PassedFd

    def duplicate_for_child(self, fd: int) -> int:
        return fd


@contextlib.contextmanager
def _starting_child() -> Iterator[None]:
    """multiprocessing pickles queues, locks and its authentication key only while it is starting a child."""
    context.set_spawning_popen(_Popen())  # type: ignore[arg-type]
    try:
        yield
    finally:
        context.set_spawning_popen(None)


def pickle_for_child(value: object) -> bytes:
    with _starting_child():
        return pickle.dumps(value)


def make_call(fn: Callable[..., object], args: Sequence[Any]) -> tuple[Call, Layout, list[int]]:
    """The call, the layout of its tensors, and the descriptors that its queues and pipes need."""
    preparation = spawn.get_preparation_data("rankrun")
    if not os.path.isfile(preparation.get("init_main_from_path", __file__)):
        del preparation["init_main_from_path"]  # the program came from stdin
    main_name = preparation.get("init_main_from_name", "__main__")
    main_is_importable = "init_main_from_path" in preparation or main_name.rpartition(".")[2] != "__main__"
    if not main_is_importable and getattr(fn, "__module__", None) == "__main__" and not has_cloudpickle():
        raise InvalidError("fn is defined where the ranks cannot import it; move it to a file, or install cloudpickle")

    with _starting_child():
        packed = pack(
            {"fn": fn, "args": args},
            names=itertools.chain(paths.walk({"args": args}), _names_in_first_module(args)),
            unnamed_prefix="args.unnamed",
            reducers=cpython.multiprocessing_reducers(),
            is_external=_is_passed_fd,
            prefer_by_value=not main_is_importable,
        )
    call = Call(
        preparation=pickle_for_child(preparation),
        imports=[name for name in ("numpy", "torch", startup.TORCH_COMPILER) if name in sys.modules],
        environment={name: os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT") if name in os.environ},
        pickled=packed.pickled,
        by_value=packed.by_value,
        has_model=bool(packed.layout.blocks),
        fd_count=len(packed.external),
        error_folder=error_files.choose_folder(),
    )
    return call, packed.layout, [passed.fd for passed in packed.external]


def _names_in_first_module(args: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    if (module := next(filter(paths.is_module, args), None)) is not None:
        yield from named_tensors(module)


def _is_passed_fd(value: object) -> bool:
    if cpython.is_fork_only_lock(value):
        raise TypeError('only a fork can inherit it; make it with multiprocessing.get_context("spawn")')
    return type(value) is PassedFd
