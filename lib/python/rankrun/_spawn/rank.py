"""The program that each rank of a spawned job runs. Its arguments are the numbers of its Descriptors."""

from __future__ import annotations

import importlib
import multiprocessing
import multiprocessing.spawn
import os
import pickle
import select
import sys
import traceback

from rankrun import _native
from rankrun._errors import InvalidError
from rankrun._job import init
from rankrun._spawn import files
from rankrun._spawn.arrival import Arrival
from rankrun._spawn.files import Descriptors, Ending
from rankrun._spawn.packing import Call, pack_result, unpack
from rankrun._workarounds import prevent_ddp_deadlock


def main() -> None:
    fds = Descriptors(*map(int, sys.argv[1:]))
    for fd in fds:
        os.set_inheritable(fd, False)
    lifeline = select.poll()
    lifeline.register(fds.lifeline)
    if lifeline.poll(0):
        sys.exit(1)  # the caller died before it had tied the launcher's life to its own
    call: Call = pickle.loads(files.read_all(fds.call))

    try:
        ending = _run(call, fds)
    except BaseException as error:
        # Before the fork there is no rank yet, and what failed would have failed in each.
        rank = int(os.environ.get("LOCAL_RANK", 0))
        files.append_ending(fds.journal, _describe_failure(rank, error, call))
        if isinstance(error, SystemExit):
            raise
        sys.exit(1)
    files.append_ending(fds.journal, ending)


def _run(call: Call, fds: Descriptors) -> Ending:
    _become_like_caller(call)
    job = init()
    os.environ.update(call.environment)
    arrival = Arrival(job.model() if call.blocks else {}, call.blocks, call.places)
    os.ftruncate(fds.model, 0)  # the launcher has its own copy by now
    fn, args = unpack(call, arrival)

    prevent_ddp_deadlock()
    try:
        result = fn(job.rank, *args)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
        result = None

    # The rank that gets the lock last does so after all have finished, so its copy has every write.
    with files.locked(fds.shared):
        shared_blocks = arrival.write_shared(fds.shared)
    try:
        return Ending(job.rank, pack_result(result, call), None, shared_blocks)
    except Exception as error:
        raise InvalidError(f"the result of rank {job.rank} cannot travel to the caller: {error}") from error


def _become_like_caller(call: Call) -> None:
    """Imports the caller's main module as multiprocessing does, with its guard against spawning from that import."""
    process = multiprocessing.current_process()
    vars(process)["_inheriting"] = True
    multiprocessing.spawn.prepare(pickle.loads(call.preparation))
    del vars(process)["_inheriting"]
    if _native.fork_is_pending():
        for name in call.imports:
            importlib.import_module(name)


def _describe_failure(rank: int, error: BaseException, call: Call) -> Ending:
    if isinstance(error, SystemExit):
        return Ending(rank, b"", f"called sys.exit({error.code!r})", [])
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    try:
        pickled = pack_result(error, call)
    except Exception:
        pickled = b""
    return Ending(rank, pickled, f"raised:\n\n{text}", [])


if __name__ == "__main__":
    main()
