"""Importing this makes the program's exit wait until Gloo's threads are idle.

They free a collective's tensors after the caller has gone on, and take the GIL to do so. If the interpreter is shutting
down by then, torch aborts with "terminate called without an active exception", under any launcher.
"""

import atexit
import contextlib
import threading
import time
from pathlib import Path


def is_running(task):
    """A thread that waits for the GIL counts too, since the read releases it."""
    with contextlib.suppress(OSError):  # it has ended
        return (task / "stat").read_text().rpartition(")")[2].split()[0] == "R"
    return False


@atexit.register
def await_idle_threads():
    own = str(threading.get_native_id())
    while any(is_running(task) for task in Path("/proc/self/task").iterdir() if task.name != own):
        time.sleep(0.001)
