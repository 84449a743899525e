"""The program that each rank of a spawned job runs. Its arguments are the numbers of its Descriptors."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing.spawn
import os
import pickle
import select
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import _rankrun_excepthook
from rankrun import _native
from rankrun._errors import InvalidError
from rankrun._job import init
from rankrun._spawn import error_files, files, relay
from rankrun._spawn.arrival import Arrival
from rankrun._spawn.files import Descriptors, Ending
from rankrun._spawn.packing import Call, pack_result, unpack
from rankrun._spawn.process import RankProcess, inheriting, run_exit_handlers, use_resource_tracker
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
    use_resource_tracker(fds.tracker)

    with _failure_recorded(call, fds, None):
        processes: list[RankProcess] = pickle.loads(call.processes)
        with inheriting():
            _become_like_caller(call, processes)
            rank = init().rank
            use_resource_tracker(fds.tracker)  # again, since a fork makes newer Pythons drop it
            os.environ.update(call.environment)
            arrival = Arrival(init().model() if call.blocks else {}, call.blocks, call.places)
            os.ftruncate(fds.model, 0)  # the launcher has its own copy by now
            fn, args = unpack(call, arrival, relay.take(fds, call.fd_count))

    result = b""

    def body() -> None:
        nonlocal result
        with _failure_recorded(call, fds, rank):
            result = _run(call, rank, fn, args)

    # This also waits for the threads that fn left running, which may still write to shared tensors.
    if exit_code := processes[rank].bootstrap(body, fds.lifeline):
        sys.exit(exit_code)
    if arrival.shared_blocks:
        run_exit_handlers()

    # The rank that gets the lock last does so after all have finished, so its copy has every write.
    with _failure_recorded(call, fds, rank), files.locked(fds.shared):
        arrival.write_shared(fds.shared)
    files.append_ending(fds.journal, Ending(rank, result, None, arrival.shared_blocks))


def _become_like_caller(call: Call, processes: Sequence[RankProcess]) -> None:
    """Imports the caller's main module, as multiprocessing does."""
    preparation = pickle.loads(call.preparation)
    if not _native.fork_is_pending():
        preparation["name"] = processes[_own_rank()].name
    multiprocessing.spawn.prepare(preparation)
    if _native.fork_is_pending():
        for name in call.imports:
            importlib.import_module(name)


def _run(call: Call, rank: int, fn: Callable[..., object], args: Sequence[Any]) -> bytes:
    """Returns the pickled result."""
    prevent_ddp_deadlock()
    try:
        result = fn(rank, *args)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
        result = None
    try:
        return pack_result(result, call)
    except Exception as error:
        raise InvalidError(f"the result of rank {rank} cannot travel to the caller: {error}") from error


def _own_rank() -> int:
    """Before the fork there is no rank yet, and what fails then would have failed in each."""
    return int(os.environ.get("LOCAL_RANK", 0))


@contextlib.contextmanager
def _failure_recorded(call: Call, fds: Descriptors, rank: int | None) -> Iterator[None]:
    """Puts what the block raises in the journal at once, and then exits."""
    try:
        yield
    except BaseException as error:
        _rankrun_excepthook.record(error)  # for the launcher, which decides whom to blame
        ending = _describe_failure(_own_rank() if rank is None else rank, error, call)
        files.append_ending(fds.journal, ending)
        error_files.write(call.error_folder, ending)
        if isinstance(error, SystemExit):
            raise
        sys.exit(1)


def _describe_failure(rank: int, error: BaseException, call: Call) -> Ending:
    if isinstance(error, SystemExit):
        return Ending(rank, b"", f"called sys.exit({error.code!r})", [])
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        pickled = pack_result(error, call)
    except Exception:
        pickled = b""
    return Ending(rank, pickled, f"raised:\n\n{text.rstrip()}", [], text)


if __name__ == "__main__":
    main()
