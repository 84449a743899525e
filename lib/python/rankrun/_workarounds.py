"""Workarounds for other programs, and every use of their private names.

Each says which versions need it. On a torch outside _TESTED_TORCH, a private name is used only once a small check has
shown that it still behaves. If not, rankrun takes a public route, skips an optimisation, or says what it cannot do.
`import rankrun` loads this module, so it imports anything heavy only where it is used.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from rankrun._errors import UnsupportedError
from rankrun._import_hook import before_import

# ---- torch: which versions to trust

_TESTED_TORCH = ((2, 4), (2, 16))  # the oldest and the newest


def _torch_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", sys.modules["torch"].__version__)[:2]))


@functools.cache
def _torch_passes(check: Callable[[Any], object]) -> bool:
    """True for a tested version of torch. For any other, whether `check(torch)` returns a true value."""
    if _TESTED_TORCH[0] <= _torch_version() <= _TESTED_TORCH[1]:
        return True
    try:
        return bool(check(sys.modules["torch"]))
    except Exception:
        return False


# ---- torch: storages and pickling (every tested version)


def _has_quiet_typed_storage(torch: Any) -> bool:
    storage = torch.UntypedStorage(1, device="cpu")
    return torch.TypedStorage(wrap_storage=storage, dtype=torch.uint8, _internal=True)._untyped_storage is storage


def typed_storage(storage: Any, dtype: Any) -> Any:
    """Wraps a storage as torch's unpickling functions expect it. The public way warns that the class is deprecated."""
    torch = sys.modules["torch"]
    if _torch_passes(_has_quiet_typed_storage):
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype) if hasattr(torch, "TypedStorage") else storage


def unwrap_storage(value: Any) -> tuple[Any, Any] | None:
    """The untyped storage and the dtype of either kind of torch storage, or None for any other object."""
    if not (torch := sys.modules.get("torch")):
        return None
    if isinstance(value, torch.UntypedStorage):
        return value, torch.uint8
    if not (hasattr(torch, "TypedStorage") and isinstance(value, torch.TypedStorage)):
        return None
    if _torch_passes(_has_quiet_typed_storage):
        return value._untyped_storage, value.dtype
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return value.untyped(), value.dtype


def torch_reducers() -> dict[type, Callable[[Any], Any]]:
    """Pickle reducers for the objects that torch itself pickles wrongly."""
    if not (torch := sys.modules.get("torch")):
        return {}

    def reduce_lazy(tensor: Any) -> object:
        return type(tensor), (tensor.requires_grad, tensor.device, tensor.dtype)

    return {
        # torch cannot unpickle the untyped storage that it pickles for its newer dtypes, such as float8 and uint16.
        torch.UntypedStorage: lambda storage: typed_storage(storage, torch.uint8).__reduce__(),
        # torch leaves out a lazy tensor's device and dtype.
        torch.nn.UninitializedParameter: reduce_lazy,
        torch.nn.UninitializedBuffer: reduce_lazy,
    }


# ---- torch: modules (every tested version)

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_DDP_IGNORED = "_ddp_params_and_buffers_to_ignore"


def _has_module_tables(torch: Any) -> bool:
    norm = torch.nn.BatchNorm1d(1, device="meta")
    parameters, buffers, modules = (vars(norm)[table] for table in _MODULE_TABLES)
    norm.child = torch.nn.Identity()
    return "weight" in parameters and "running_mean" in buffers and "child" in modules


def module_attributes(module: Any) -> dict[str, Any]:
    """A module's attributes, with its parameters, buffers and children among them under their own names."""
    attributes = dict(vars(module))
    if _torch_passes(_has_module_tables):
        for table in _MODULE_TABLES:
            attributes.update(attributes.pop(table))
        return attributes
    tensors = (
        named(recurse=False, remove_duplicate=False) for named in (module.named_parameters, module.named_buffers)
    )
    public = dict(itertools.chain(*tensors, module.named_children()))
    return public | attributes


def _can_swap_tensors(torch: Any) -> bool:
    with torch.inference_mode(False):
        target, view = torch.nn.Parameter(torch.empty(1, device="meta")), torch.empty(1, device="cpu")
        target.register_hook(id)
        target.register_post_accumulate_grad_hook(id)
        replace_meta_tensor(target, view)
    has_hooks = all(getattr(target, hooks) for hooks in _TENSOR_HOOKS)
    return has_hooks and target.requires_grad and target.data_ptr() == view.data_ptr()


def check_meta_tensors_can_be_replaced() -> None:
    """Call it before replace_meta_tensor(). The public torch.utils.swap_tensors is no fallback: it drops hooks."""
    if not _torch_passes(_can_swap_tensors):
        raise UnsupportedError(
            f"rankrun cannot give memory to meta tensors under torch {sys.modules['torch'].__version__}; "
            "build the module on the CPU, or upgrade rankrun"
        )


def replace_meta_tensor(target: Any, view: Any) -> None:
    """Gives a tensor on the meta device the memory of `view`, and keeps its identity, attributes and hooks."""
    torch = sys.modules["torch"]
    # torch.utils.swap_tensors refuses a tensor with weak references, as every RNN has to its weights.
    torch._C._swap_tensor_impl(target, torch.Tensor._make_subclass(type(target), view, target.requires_grad))
    for attribute in _TENSOR_HOOKS:
        if hooks := getattr(target, attribute):
            setattr(target, attribute, hooks)  # the setter registers them with the new implementation


def _has_ddp_ignore_list(torch: Any) -> bool:
    module = torch.nn.Identity()
    torch.nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, ["name"])
    return list(getattr(module, _DDP_IGNORED)) == ["name"]


def ddp_ignored_names(module: Any) -> set[str]:
    """The parameters and buffers that DistributedDataParallel will neither broadcast nor average."""
    return set(getattr(module, _DDP_IGNORED, ()))


def set_ddp_ignored_names(module: Any, names: set[str]) -> None:
    setattr(module, _DDP_IGNORED, sorted(names))
    if names and not _torch_passes(_has_ddp_ignore_list):
        warnings.warn(
            f"under torch {sys.modules['torch'].__version__}, DDP may still write to frozen tensors, which makes a cow "
            "rank copy them and kills a readonly one; upgrade rankrun",
            stacklevel=3,  # the caller of prepare_ddp()
        )


# ---- torch: the wording and fields of torch.multiprocessing's exceptions (every tested version)


def raised_exception_fields(rank: int, pid: int | None, traceback: str) -> dict[str, object]:
    return _exception_fields(f"\n\n-- Process {rank} terminated with the following error:\n{traceback}", rank, pid)


def exited_exception_fields(rank: int, pid: int | None, exit_code: int, signal_name: str | None) -> dict[str, object]:
    cause = f"signal {signal_name}" if signal_name else f"exit code {exit_code}"
    fields = _exception_fields(f"process {rank} terminated with {cause}", rank, pid)
    return fields | {"exit_code": exit_code, "signal_name": signal_name}


def _exception_fields(message: str, rank: int, pid: int | None) -> dict[str, object]:
    return {"msg": message, "error_index": rank, "error_pid": pid, "pid": pid}  # older torch, such as 2.4, has "pid"


# ---- torch: importing it, and forking afterwards (every tested version)

# Importing this loads the hundreds of modules that the first DistributedDataParallel or optimizer would.
# Where it does not exist, ranks only start more slowly.
TORCH_COMPILER = "torch._dynamo"
# Its import shows that torch is really loading, and is not only being looked for. Without it, a hint is lost.
TORCH_EXTENSION = "torch._C"
# Unless this variable is set, torch.cuda.is_available() initialises CUDA, which a forked child then cannot use.
CUDA_CHECK_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"

# Packages that import torch on demand, or from too deep for a scan of the program to see.
BUILT_ON_TORCH = {
    *("accelerate", "deepspeed", "diffusers", "lightning", "lightning_fabric", "peft", "pytorch_lightning"),
    *("sentence_transformers", "timm", "torchaudio", "torchmetrics", "torchvision", "transformers", "trl"),
}
# Packages that refuse to load after torch, or then leave it unpatched.
IMPORTED_BEFORE_TORCH = {"comet_ml", "isaacgym", "unsloth"}


def renew_torch_pool(parent_pid: int) -> None:
    """In a forked child: replaces the thread pool that torch.set_num_threads() may have started in the parent.

    The child has none of that pool's threads, and would wait for them for ever as it exits.
    """
    with contextlib.suppress(OSError):
        if len(os.listdir(f"/proc/{parent_pid}/task")) == 1:
            return
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(torch.get_num_threads())


def resize_thread_pools(count: int) -> None:
    """Applies a new OMP_NUM_THREADS to torch and to NumPy's OpenBLAS, which read it only as they load."""
    import ctypes

    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if "OPENBLAS_NUM_THREADS" in os.environ:
        return
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line[line.index(b"/") :].strip()) for line in maps if b"openblas" in line.rsplit(b"/")[-1]}
    for path, prefix, suffix in itertools.product(filter(os.path.exists, paths), ("", "scipy_"), ("", "64_")):
        if resize := getattr(ctypes.CDLL(path), f"{prefix}openblas_set_num_threads{suffix}", None):
            resize(min(count, len(os.sched_getaffinity(0))))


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
    if hasattr(native, "ProcessGroupGloo") and _torch_version() < (2, 8):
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
    if not (create_store and is_client and is_on_first_node and _torch_passes(_has_store_factory)):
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


# ---- Lightning 2, torchmetrics 1, datasets and NumPy

# These modules read the rank when they are imported, and refresh_cached_ranks() corrects them after a fork.
_LIGHTNING_RANK_CACHES = ("lightning.fabric.utilities.rank_zero", "lightning_fabric.utilities.rank_zero")
_METRICS_RANK_CACHE = "torchmetrics.utilities.prints"
RANK_CACHES = (*_LIGHTNING_RANK_CACHES, _METRICS_RANK_CACHE)


def refresh_cached_ranks() -> None:
    for name in RANK_CACHES:
        if hasattr(module := sys.modules.get(name), "rank_zero_only"):
            variable = "LOCAL_RANK" if name == _METRICS_RANK_CACHE else "RANK"
            vars(module)["rank_zero_only"].rank = int(os.environ[variable])


def reseed_fingerprints() -> None:
    """`datasets` names its cache files with this generator. Ranks that shared its seed would load each other's rows."""
    if generator := getattr(sys.modules.get("datasets.fingerprint"), "fingerprint_rng", None):
        generator.seed()


def seed_sequence(bit_generator: Any) -> object:
    """NumPy has a public name for it from 1.25."""
    return bit_generator.seed_seq if hasattr(bit_generator, "seed_seq") else bit_generator._seed_seq


# ---- CPython 3.10 to 3.14. Where a name is looked up with a default, its absence loses only what it provides.

# The attribute of `random` through which SystemRandom, and so NumPy, gets entropy from the system.
RANDOM_ENTROPY_SOURCE = "_urandom"


def refresh_thread_id() -> None:
    """Older Pythons leave the parent's native id in a forked child's thread. multiprocessing corrects it this way."""
    if (threading := sys.modules.get("threading")) and hasattr(threading.Thread, "_set_native_id"):
        threading.current_thread()._set_native_id()


def module_runner() -> Callable[[str], object]:
    """What `python -m` calls. Unlike runpy.run_module, it runs the module in the real __main__."""
    import runpy

    return getattr(runpy, "_run_module_as_main", lambda name: runpy.run_module(name, None, "__main__", True))


def interpreter_flags() -> list[str]:
    """This interpreter's flags that multiprocessing passes on to a child, such as -O."""
    import subprocess

    return getattr(subprocess, "_args_from_interpreter_flags", list)()


def run_exit_handlers() -> None:
    """From Python 3.13, it is an atexit handler that runs a child's finalisers and waits for its own children."""
    import atexit

    getattr(atexit, "_run_exitfuncs", list)()


# multiprocessing has no public way to add a start method, which is what rankrun.spawn amounts to.


def multiprocessing_reducers() -> dict[type, Callable[[Any], Any]]:
    """How multiprocessing pickles connections, sockets and shared values.

    The reducers that torch adds are left out, since they move the sender's tensors into shared memory.
    """
    from multiprocessing.reduction import ForkingPickler

    reducers = getattr(ForkingPickler, "_extra_reducers", {})
    return {kind: reducer for kind, reducer in reducers.items() if not reducer.__module__.startswith("torch")}


def is_fork_only_lock(value: Any) -> bool:
    """Whether it is a lock from multiprocessing's fork context, which has no name for another process to open."""
    locks = sys.modules.get("multiprocessing.synchronize")
    return locks is not None and isinstance(value, locks.SemLock) and value._semlock.name is None


def clear_daemon_flag(process: object) -> None:
    """Removes the flag for which multiprocessing forbids a process to start children."""
    getattr(process, "_config", {}).pop("daemon", None)


def set_popen(process: object, popen: object) -> None:
    """Makes process.start() adopt `popen`, which stands for a process that is running already."""
    vars(process)["_Popen"] = lambda _: popen


def bootstrap(process: Any, parent_sentinel: int) -> int:
    """In a child: calls process.run() between multiprocessing's own start-up and shut-down. Returns the exit code."""
    if hasattr(process, "_bootstrap"):
        return int(process._bootstrap(parent_sentinel))
    process.run()
    return 0


def child_processes() -> set[object]:
    """The set behind multiprocessing.active_children()."""
    return getattr(sys.modules.get("multiprocessing.process"), "_children", set())


def use_resource_tracker(fd: int) -> None:
    """Shares the parent's tracker. A child's own would unlink each SharedMemory that the child opened, at its exit."""
    from multiprocessing import resource_tracker

    tracker: Any = getattr(resource_tracker, "_resource_tracker", None)
    if hasattr(tracker, "_fd"):
        tracker._fd, tracker._pid = os.dup(fd), None


@contextlib.contextmanager
def inheriting() -> Iterator[None]:
    """While a child imports the main module and unpickles, it may start no process, and proxies take no reference."""
    import multiprocessing

    state = vars(multiprocessing.current_process())
    state["_inheriting"] = True
    try:
        yield
    finally:
        del state["_inheriting"]
