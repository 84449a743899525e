"""Makes a program's exit wait until Gloo's threads are idle. run.sh has every Python of the tests import this.

They free a collective's tensors after the caller has gone on, and take the GIL to do so. If the interpreter is shutting
down by then, torch aborts with "terminate called without an active exception", under any launcher.
"""

import atexit
import os
import sys
import time


def is_running(thread):
    """A thread that waits for the GIL counts too, since the read releases it."""
    try:
        with open(f"/proc/self/task/{thread}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] == "R"
    except OSError:  # it has ended
        return False


@atexit.register
def await_idle_threads():
    """Older versions of torch do not name their threads, so this waits for all."""
    if "torch.distributed" not in sys.modules:
        return
    others = [thread for thread in os.listdir("/proc/self/task") if int(thread) != os.getpid()]
    deadline = time.monotonic() + 10  # one of NCCL's may spin for ever
    while any(map(is_running, others)) and time.monotonic() < deadline:
        time.sleep(0.001)
