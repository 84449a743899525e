"""Takes the interpreter through the fork point, where a template turns into ranks."""

import gc
import os
import sys
from collections.abc import Iterable

from rankrun import _files, _native, _seeds, _workarounds
from rankrun._errors import InvalidError


def fork_ranks() -> None:
    """Returns in each rank, with that rank's variables and thread count."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        raise InvalidError("CUDA was initialised before the ranks were forked; use it only after rankrun.init()")
    if gc.isenabled():
        gc.collect()  # or each rank would soon do so, and copy every page that holds an object
    _files.flush_files()
    _seeds.stop_watching()
    restore_seed = _seeds.save_chosen_seed()
    template_pid = os.getpid()
    before = _variables(_native.environment())

    _native.fork_ranks()

    restore_seed()
    _files.unshare_read_positions()
    _take_variables(before)
    _workarounds.renew_torch_pool(template_pid)
    _workarounds.refresh_thread_id()
    _workarounds.refresh_cached_ranks()
    _workarounds.reseed_fingerprints()
    _workarounds.connect_to_store_promptly()
    if torch:
        _workarounds.prevent_ddp_deadlock()


def _take_variables(before: dict[bytes, bytes]) -> None:
    """Tells os.environ, a copy made when Python started, what the launcher has just set."""
    with open("/proc/self/environ", "rb") as file:
        at_start = _variables(file.read().split(b"\0"))
    for name, value in _variables(_native.environment()).items() - before.items():
        if name in at_start and before.get(name, at_start[name]) != at_start[name]:
            os.environb[name] = before[name]  # the program changed it, as it would have changed the rank's value
            continue
        os.environb[name] = value
        if name == b"OMP_NUM_THREADS" and value.isdigit() and int(value) > 0:
            _workarounds.resize_thread_pools(int(value))


def _variables(entries: Iterable[bytes]) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries) if name}


# Under the fork start method, the program's own code is already running in the template.
if _native.fork_is_pending():
    _seeds.watch()
