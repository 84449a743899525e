"""All that ranks need to know of other packages' insides. Each piece does nothing where it does not find them."""

import ctypes
import functools
import glob
import itertools
import os
import sys
import time
import weakref
from typing import Any

from rankrun._import_hook import before_import

# These read the rank when they are imported, and refresh_cached_ranks() corrects them.
_LIGHTNING_RANK_CACHES = ("lightning.fabric.utilities.rank_zero", "lightning_fabric.utilities.rank_zero")
_METRICS_RANK_CACHE = "torchmetrics.utilities.prints"
RANK_CACHES = (*_LIGHTNING_RANK_CACHES, _METRICS_RANK_CACHE)

_STORE_WAIT_S = 5.0  # after which torch's own retries take over
_FIRST_PAUSE_S = 0.0005


def refresh_cached_ranks() -> None:
    for name in _LIGHTNING_RANK_CACHES:
        if (lightning := sys.modules.get(name)) and hasattr(lightning, "_get_rank"):
            lightning.rank_zero_only.rank = lightning._get_rank() or 0
    if (metrics := sys.modules.get(_METRICS_RANK_CACHE)) and hasattr(metrics, "rank_zero_only"):
        metrics.rank_zero_only.rank = int(os.environ["LOCAL_RANK"])


def reseed_fingerprints() -> None:
    """`datasets` names its cache files by these numbers, so ranks that drew the same would load each other's rows."""
    if generator := getattr(sys.modules.get("datasets.fingerprint"), "fingerprint_rng", None):
        generator.seed()


def renew_torch_pool(template_pid: int) -> None:
    """torch.set_num_threads() starts a pool of threads that nothing can end, and that an exit waits for. A forked child
    has none of them, and would hang there, unless that call has replaced the pool."""
    if (torch := sys.modules.get("torch")) and len(glob.glob(f"/proc/{template_pid}/task/*")) != 1:
        torch.set_num_threads(torch.get_num_threads())


def refresh_thread_id() -> None:
    """Older Pythons leave the parent's id in a forked child's thread, as multiprocessing knows."""
    if (threading := sys.modules.get("threading")) and hasattr(threading.Thread, "_set_native_id"):
        threading.current_thread()._set_native_id()


def resize_thread_pools(count: int) -> None:
    """torch and NumPy's OpenBLAS read OMP_NUM_THREADS when they were loaded."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if "OPENBLAS_NUM_THREADS" in os.environ:
        return
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line[line.index(b"/") :].strip()) for line in maps if b"openblas" in line.rsplit(b"/")[-1]}
    for path, prefix, suffix in itertools.product(filter(os.path.exists, paths), ("", "scipy_"), ("", "64_")):
        if resize := getattr(ctypes.CDLL(path), f"{prefix}openblas_set_num_threads{suffix}", None):
            resize(min(count, len(os.sched_getaffinity(0))))


@functools.cache
def prevent_ddp_deadlock() -> None:
    """Has a process group's Python object outlive the native parts of a DistributedDataParallel.

    The last owner of a group joins its threads, and straight after a step one of Gloo's still needs the GIL. The Python
    object releases the GIL as it joins them, and DDP's reducer does not, so it must not be the last. The group ends at
    the same point of the program either way. A plain script is spared by chance: its first DDP imports a module that
    keeps the group for good, which does not happen if that module was imported before there was a group.

    Before torch 2.8 only the Python object of the group's Gloo backend releases the GIL, so that outlives the group.
    """
    before_import("torch.distributed.distributed_c10d", _tie_reducer_to_group)


def _tie_reducer_to_group() -> None:
    native: Any = sys.modules.get("torch._C._distributed_c10d")
    if all(hasattr(native, name) for name in ("ProcessGroup", "Reducer", "Logger")):
        _keep_arguments_alive(native.Reducer, "__init__", native.ProcessGroup)
        _keep_arguments_alive(native.Logger, "__init__", native.Reducer)
    if hasattr(native, "ProcessGroupGloo") and sys.modules["torch"].__version__ < (2, 8):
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


def hasten_store_clients() -> None:
    """Has forked ranks reach torch's store as soon as rank 0 has opened it.

    They get to init_process_group within a millisecond of each other. A client that is refused then sleeps for half a
    second or more before it tries again, which is several times as long as a whole restart.
    """
    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    create_store = getattr(rendezvous, "_create_c10d_store", None)
    is_client = os.environ.get("RANK") != "0" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "False"
    if create_store is None or not is_client or os.environ.get("GROUP_RANK") != "0":
        return
    host, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")

    @functools.wraps(create_store)
    def create_store_once_open(*args: Any, **kwargs: Any) -> Any:
        try:
            if tuple(map(str, args[:2])) == (host, port) and args[2:3] != (0,):  # host, port and rank
                _await_listener((host, int(port)))
            return create_store(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise

    rendezvous._create_c10d_store = create_store_once_open


def _await_listener(address: tuple[str, int]) -> None:
    """No event tells that a port has opened, so this tries at intervals that grow with the wait."""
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
