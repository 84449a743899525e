"""Forks this interpreter, the template, into the job's ranks, and makes each resemble one that was started afresh."""

import gc
import os
import sys
from collections.abc import Iterable

from rankrun import _native, _open_files, _seeds
from rankrun._errors import InvalidError
from rankrun._workarounds import cpython, distributed, startup


def fork_ranks() -> None:
    """Returns in each rank, with that rank's variables and thread count."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        raise InvalidError("CUDA was initialised before the ranks were forked; use it only after rankrun.init()")
    if gc.isenabled():
        gc.collect()  # otherwise each rank would soon collect, and so copy every page that holds an object
    _open_files.flush_files()
    _seeds.stop_watching()
    restore_seed = _seeds.save_user_seed()
    template_pid = os.getpid()
    before = _parse_environment(_native.environment())

    _native.fork_ranks()

    restore_seed()
    _open_files.unshare_read_positions()
    _update_os_environ(before)
    startup.renew_torch_pool(template_pid)
    cpython.refresh_thread_id()
    startup.refresh_cached_ranks()
    startup.reseed_fingerprints()
    distributed.connect_to_store_promptly()
    if torch:
        distributed.prevent_ddp_deadlock()


def _update_os_environ(before: dict[bytes, bytes]) -> None:
    """Copies the rank's variables, which the library has just set, into os.environ, which Python fills only once."""
    with open("/proc/self/environ", "rb") as file:
        at_start = _parse_environment(file.read().split(b"\0"))
    for name, value in _parse_environment(_native.environment()).items() - before.items():
        if name in at_start and before.get(name, at_start[name]) != at_start[name]:
            os.environb[name] = before[name]  # the program set it itself, and that wins, as it would under spawn
            continue
        os.environb[name] = value
        if name == b"OMP_NUM_THREADS" and value.isdigit() and int(value) > 0:
            startup.resize_thread_pools(int(value))


def _parse_environment(entries: Iterable[bytes]) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries) if name}


# Under the fork start method the program is already running, and may seed its generators before it calls init().
if _native.fork_is_pending():
    _seeds.watch()
