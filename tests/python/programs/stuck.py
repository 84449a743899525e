"""Each rank runs the function that its argument names. It does not import rankrun unless it needs to."""

import copy
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time


def sleeps():
    time.sleep(600)


def spins():
    while True:
        pass


def holds_gil():
    ctypes.PyDLL(None).pthread_spin_lock(ctypes.byref(held_lock()))


def held_lock():
    lock = ctypes.c_int()
    ctypes.CDLL(None).pthread_spin_init(ctypes.byref(lock), 0)
    ctypes.CDLL(None).pthread_spin_lock(ctypes.byref(lock))
    return lock


def stops():
    os.kill(os.getpid(), signal.SIGSTOP)


def blocks_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    spins()


def forks():
    if os.fork() == 0:
        spins()
    os.wait()


def spawns():
    subprocess.run([sys.executable, "-c", "import stuck; stuck.sleeps()"], cwd=os.path.dirname(__file__))


def joins():
    thread = threading.Thread(target=sleeps)
    thread.start()
    thread.join()


def has_busy_thread():
    def churn():
        while True:
            copy.deepcopy({"a": [{"b": [1, (2, 3)]}] * 5})
            sum(number for number in range(5))

    threading.Thread(target=churn, daemon=True).start()
    sys.stdin.read()


def calls_from_c():
    """Such a call has the moment at which the interpreter is between two frames."""

    class Layer:
        def __call__(self):
            pass

    layer = Layer()
    while True:
        layer()


def waits_as_for_disk():
    """Until its child has executed, the caller of posix_spawn is in that state."""
    os.mkfifo("fifo")
    os.posix_spawnp("true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)])


def pauses():
    signal.pause()


def interaction():
    sleeps()


def debugs_in_thread():
    threading.Thread(target=lambda: (debugs(), os._exit(0))).start()
    sleeps()


def reuses_descriptors():
    os.closerange(3, 1024)
    for index in range(20):
        os.open(f"data{index}", os.O_WRONLY | os.O_CREAT)
    aborts()


def outlives_child():
    if os.fork() == 0:
        aborts()
    os.wait()
    signal.signal(signal.SIGABRT, signal.SIG_DFL)
    os.abort()


def beats():
    import rankrun

    for _ in range(150):
        rankrun.init().heartbeat()
        time.sleep(0.02)
    sleeps()


def writes():
    import rankrun

    ctypes.memset(rankrun.init().model()["w"].numpy().ctypes.data, 1, 1)


def aborts():
    os.abort()


def debugs():
    breakpoint()
    ends()


def reads():
    print("read", repr(sys.stdin.read()))


def ends():
    pass


def main(rank, places):
    os.write(1, b"ready\n")
    globals()[places[rank]]()


if __name__ == "__main__":
    if "RANK" not in os.environ:  # under the fork start method
        import rankrun

        rankrun.init()
    main(int(os.environ["RANK"]), sys.argv[1:])
