"""Reports what a program can tell about how it was started, and then ends as its first argument says."""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import threading

names = sorted(globals())
report = {
    "rank": int(os.environ["RANK"]),
    "globals": names,
    "main": [__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__, __doc__],
    "is_main": vars(sys.modules["__main__"]) is globals(),
    "builtins": type(__builtins__).__name__,
    "argv": [sys.argv, sys.orig_argv],
    "path": sys.path,
    "variables": sorted(os.environ),
    "in_child": subprocess.check_output(["sh", "-c", "echo $LOCAL_RANK"], text=True),
    "handlers": [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())],
    "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "stdin": sys.stdin.read(),
    "gc": gc.isenabled(),
    "main_thread": threading.current_thread() is threading.main_thread(),
}
print(json.dumps(report))
atexit.register(lambda: print("at exit", report["rank"]))


def end(how):
    if how == "raise":
        raise ValueError("on purpose")
    if how == "interrupt":
        signal.raise_signal(signal.SIGINT)
    if how == "terminate":
        signal.raise_signal(signal.SIGTERM)
    if how != "return":
        sys.exit(int(how) if how.isdigit() else how)


end(sys.argv[1])
