"""Prints what ranks look like to multiprocessing. The arguments are "rankrun" or "standard", and a start method.

With "standard", the ranks are multiprocessing's own children.
"""

import json
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from multiprocessing.shared_memory import SharedMemory
from types import SimpleNamespace

import rankrun

NAME_AT_IMPORT = multiprocessing.current_process().name


class Hooked:
    """Registers for multiprocessing's hook wherever it is made or unpickled, as its locks and queues do."""

    def __init__(self):
        self.calls = 0
        multiprocessing.util.register_after_fork(self, Hooked.count)

    def __reduce__(self):
        return Hooked, ()

    def count(self):
        self.calls += 1


def standard_spawn(fn, args, nprocs, start_method, daemon=False, join=False):
    context = multiprocessing.get_context(start_method)
    processes = [context.Process(target=fn, args=(rank, *args), daemon=daemon) for rank in range(nprocs)]
    for process in processes:
        process.start()
    return SimpleNamespace(processes=processes, join=lambda: [each.join() for each in processes])


def describe(rank, queue, hooked, segment_name, counter, event, table, reader, writer):
    me, parent = multiprocessing.current_process(), multiprocessing.parent_process()
    segment = SharedMemory(segment_name)
    segment.buf[rank] = 1
    segment.close()
    with counter.get_lock():
        counter.value += 1
    table[rank] = rank
    writer.close()
    try:
        reader.recv()
    except EOFError:
        event.wait()
    facts = {
        "name": me.name,
        "name at import": NAME_AT_IMPORT if sys.argv[2] == "spawn" else None,
        "daemon": me.daemon,
        "pid": me.pid == os.getpid(),
        "parent": [parent.name, parent.pid == table["pid"], parent.is_alive()],
        "key": me.authkey == table["key"],
        "method": multiprocessing.get_start_method(),
        "children": multiprocessing.active_children(),
        "hook": hooked.calls,
        "stdin": sys.stdin.read(),
    }
    queue.put((rank, facts, "too much for the pipe" * 10_000))


def mark_late(marks, index):
    threading.main_thread().join()
    marks[index] = 1


def mark_when_told(marks, index, told):
    told.wait()
    marks[index] = 1


def leave_work(rank, marks):
    """Returns with a thread, a child and a finaliser still to run."""
    threading.Thread(target=mark_late, args=(marks, 0)).start()
    context = multiprocessing.get_context("fork")
    told = context.Event()
    child = context.Process(target=mark_when_told, args=(marks, 1, told))
    child.start()
    multiprocessing.util.Finalize(None, told.set, exitpriority=1)
    marks[2] = child.name.endswith(multiprocessing.current_process().name.partition("-")[2] + ":1")


def main(spawn, method):
    context = multiprocessing.get_context("spawn")
    segment = SharedMemory(create=True, size=2)
    queue, counter, event, (reader, writer) = context.Queue(), context.Value("i"), context.Event(), context.Pipe(False)
    with context.Manager() as manager:
        table = manager.dict(pid=os.getpid(), key=bytes(multiprocessing.current_process().authkey))
        args = (queue, Hooked(), segment.name, counter, event, table, reader, writer)
        job = spawn(describe, args, 2, start_method=method, daemon=True, join=False)
        seen = {"listed": set(job.processes) < set(multiprocessing.active_children())}
        seen["names"] = [process.name for process in job.processes]
        writer.close()
        event.set()
        seen["ranks"] = [facts for _, facts, _ in sorted(queue.get() for _ in range(2))]
        job.join()
        seen["exit codes"] = [process.exitcode for process in job.processes]
        seen["writes"] = [list(segment.buf), counter.value, table[0], table[1]]
        del args, table
        seen["objects left in the manager"] = manager._number_of_objects()

    marks = context.Array("i", 3)
    spawn(leave_work, (marks,), 1, start_method=method, join=False).join()
    seen["late work"] = list(marks)
    seen["children left"] = multiprocessing.active_children()
    segment.close()
    segment.unlink()
    print(json.dumps(seen))


if __name__ == "__main__":
    main(rankrun.spawn if sys.argv[1] == "rankrun" else standard_spawn, sys.argv[2])
