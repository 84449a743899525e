"""Prints "RANK PARENT_PID", and waits thirty frames deep until the driver unlocks BENCH_HOLD."""

import fcntl
import os


def descend(depth: int) -> None:
    if depth > 0:
        return descend(depth - 1)
    with open(os.environ["BENCH_HOLD"]) as lock:
        print(os.environ["RANK"], os.getppid(), flush=True)
        fcntl.flock(lock, fcntl.LOCK_SH)


descend(30)
