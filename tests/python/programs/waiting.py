"""Rank 0 waits for a bundle that only its own other thread, or a signal, can bring about."""

import os
import signal
import threading

import numpy as np
import pytest

import rankrun

job = rankrun.init()
if job.rank == 1:
    job.send(job.recv(source=0), to=0)
    job.barrier()
    raise SystemExit

with pytest.raises(rankrun.TimeoutError):
    job.recv(timeout=0.01)

# Timers, because nothing can tell another thread that this one is inside the call. If one fires early, less is proved.
threading.Timer(0.1, job.send, [{"x": np.ones(1)}, 1]).start()
assert list(job.recv(source=1)) == ["x"]

with pytest.raises(KeyboardInterrupt):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    job.recv(source=1)

with pytest.raises(rankrun.NoModelError):
    job.model()
job.barrier()
print("done")
