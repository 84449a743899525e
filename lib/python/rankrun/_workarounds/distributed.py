"""Hangs and delays in torch.distributed and Gloo, and the form of torch.multiprocessing's exceptions."""

from __future__ import annotations

import errno
import functools
import os
import sys
import time
import weakref
from typing import Any

from _rankrun_startup.import_hook import before_import
from rankrun._workarounds.versions import torch_passes, torch_version

# ---- torch: the wording and fields of torch.multiprocessing's exceptions (every tested version)


def raised_exception_fields(rank: int, pid: int | None, traceback: str) -> dict[str, object]:
    return _exception_fields(f"\n\n-- Process {rank} terminated with the following error:\n{traceback}", rank, pid)


def exited_exception_fields(rank: int, pid: int | None, exit_code: int, signal_name: str | None) -> dict[str, object]:
    cause = f"signal {signal_name}" if signal_name else f"exit code {exit_code}"
    fields = _exception_fields(f"process {rank} terminated with {cause}", rank, pid)
    return fields | {"exit_code": exit_code, "signal_name": signal_name}


def _exception_fields(message: str, rank: int, pid: int | None) -> dict[str, object]:
    return {"msg": message, "error_index": rank, "error_pid": pid, "pid": pid}  # older torch, such as 2.4, has "pid"


# ---- torch.distributed and Gloo (every tested version)

_STORE_WAIT_S = 5.0  # after which torch's own retries take over
_FIRST_PAUSE_S = 0.0005


@functools.cache
def prevent_ddp_deadlock() -> None:
    """Keeps a process group's Python object alive until the native parts of a DistributedDataParallel are destroyed.

    Whichever owner of a group is destroyed last joins Gloo's threads, and just after a step one of them still needs the
    GIL. The Python object releases the GIL while it joins them. DDP's reducer does not, and deadlocks. A plain script
    escapes by chance: its first DDP imports a module that keeps the group for ever, unless that module was preloaded.

    This only delays destructors, so it is applied on any version that has the classes: leaving it out could hang.
    """
    before_import("torch.distributed.distributed_c10d", _keep_group_alive_for_reducer)


def _keep_group_alive_for_reducer() -> None:
    native: Any = sys.modules.get("torch._C._distributed_c10d")
    if all(hasattr(native, name) for name in ("ProcessGroup", "Reducer", "Logger")):
        _keep_arguments_alive(native.Reducer, "__init__", native.ProcessGroup)
        _keep_arguments_alive(native.Logger, "__init__", native.Reducer)
    # Before torch 2.8, only the Python object of the Gloo backend releases the GIL, so it must outlive the group.
    if hasattr(native, "ProcessGroupGloo") and torch_version() < (2, 8):
        _keep_arguments_alive(native.ProcessGroup, "_register_backend", native.ProcessGroupGloo)


def _keep_arguments_alive(owner: type, method_name: str, argument_type: type) -> None:
    method = getattr(owner, method_name, None)
    if method is None:
        return

    @functools.wraps(method)
    def call_and_keep(self: object, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)
        kept = [argument for argument in (*args, *kwargs.values()) if isinstance(argument, argument_type)]
        weakref.finalize(self, kept.clear).atexit = False  # pybind11 calls it after the native destructor

    setattr(owner, method_name, call_and_keep)


def _has_store_factory(_: Any) -> bool:
    code = sys.modules["torch.distributed.rendezvous"]._create_c10d_store.__code__
    return bool(code.co_varnames[:3] == ("hostname", "port", "rank"))


def connect_to_store_promptly() -> None:
    """Makes a forked rank connect to torch's store as soon as rank 0 has opened it.

    Forked ranks reach init_process_group within a millisecond of each other. When torch's client is refused, it sleeps
    for half a second or more before it tries again, which is several times as long as a whole restart.
    """
    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    create_store = getattr(rendezvous, "_create_c10d_store", None)
    is_client = os.environ.get("RANK") != "0" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "False"
    is_on_first_node = os.environ.get("GROUP_RANK") == "0"
    if not (create_store and is_client and is_on_first_node and torch_passes(_has_store_factory)):
        return
    host, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")

    @functools.wraps(create_store)
    def create_store_once_open(*args: Any, **kwargs: Any) -> Any:
        try:
            if tuple(map(str, args[:2])) == (host, port) and args[2:3] != (0,):  # host, port and rank
                _wait_for_listener((host, int(port)))
            return create_store(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise

    rendezvous._create_c10d_store = create_store_once_open


def _wait_for_listener(address: tuple[str, int]) -> None:
    """Polls, at growing intervals, since no event tells that a port has opened."""
    import socket

    start_s = time.monotonic()
    while (waited_s := time.monotonic() - start_s) < _STORE_WAIT_S:
        try:
            socket.create_connection(address, timeout=_STORE_WAIT_S).close()
        except ConnectionRefusedError:
            time.sleep(_FIRST_PAUSE_S + waited_s / 8)
        except OSError:
            return
        else:
            return


# ---- torch 2.4: a signal ends the wait for the store. Later versions try again by themselves.


def retry_interrupted_connects() -> None:
    """Lets a rank that is waiting for rank 0 survive a request for its stack."""
    rendezvous: Any = sys.modules["torch.distributed.rendezvous"]
    create_store = rendezvous._create_c10d_store

    @functools.wraps(create_store)
    def create_store_despite_signals(*args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return create_store(*args, **kwargs)
            except RuntimeError as error:
                if os.strerror(errno.EINTR) not in str(error):
                    raise

    rendezvous._create_c10d_store = create_store_despite_signals
