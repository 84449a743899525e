"""Takes the interpreter through the fork point, where a template turns into ranks."""

import os
import sys

from rankrun import _native
from rankrun._errors import InvalidError
from rankrun._groups import keep_groups
from rankrun._heap import flush_files
from rankrun._store import hasten_clients


def fork_ranks() -> None:
    """Returns in each rank, with that rank's variables and thread count."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        raise InvalidError("CUDA was initialised before the ranks were forked; use it only after rankrun.init()")
    flush_files()

    threads_before = os.environ.get("OMP_NUM_THREADS")
    _native.fork_ranks()
    _refresh_environ()
    hasten_clients()
    keep_groups()

    # torch read the variable when it was imported.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if torch and threads != threads_before and threads.isdecimal() and int(threads) > 0:
        torch.set_num_threads(int(threads))


def _refresh_environ() -> None:
    """os.environ is a copy, made when Python started."""
    current = {name: value for name, _, value in (entry.partition(b"=") for entry in _native.environment()) if name}
    for name in os.environb.keys() - current.keys():
        del os.environb[name]
    for name, value in current.items():
        if os.environb.get(name) != value:
            os.environb[name] = value
