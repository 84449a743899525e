"""Uses librankrun beside the package's own copy of it. The C side loads first if told to, and always joins first."""

import ctypes
import importlib
import os
import signal
import sys
import threading

path, first = sys.argv[1:]
if first == "package":
    importlib.import_module("rankrun")
library = ctypes.CDLL(path)
rankrun = importlib.import_module("rankrun")

handle = ctypes.c_void_p()
assert library.rankrun_init(ctypes.byref(handle)) == 0
job = rankrun.init()
assert library.rankrun_rank(handle) == job.rank == int(os.environ["RANK"])

if job.rank == 0:
    assert library.rankrun_barrier(handle) == 0
else:
    job.barrier()
library.rankrun_finalize(handle)

job.send(rankrun.load(os.environ["CHECKPOINT"]), to=1 - job.rank)
assert list(job.recv()) == ["x"]
try:
    job.model()
except rankrun.NoModelError as error:
    print(error)
try:
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    job.recv(source=job.rank)
except KeyboardInterrupt:
    print("interrupted")
