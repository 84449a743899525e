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

from _rankrun_startup import exceptions
from rankrun import _native
from rankrun._errors import InvalidError
from rankrun._job import init
from rankrun._packer import pickle_with_tensors, unpack
from rankrun._spawn import error_files, fd_passing, files, gpu_arguments, write_back
from rankrun._spawn.call import Call, PassedFd
from rankrun._spawn.files import Descriptors, ExitRecord
from rankrun._spawn.process import RankProcess
from rankrun._workarounds.cpython import inheriting, run_exit_handlers, use_resource_tracker
from rankrun._workarounds.distributed import prevent_ddp_deadlock


def main() -> None:
    fds = Descriptors(*map(int, sys.argv[1:]))
    for fd in fds:
        os.set_inheritable(fd, False)
    lifeline = select.poll()
    lifeline.register(fds.lifeline)
    if lifeline.poll(0):
        sys.exit(1)  # the caller died before it could arrange for its death to kill the launcher
    call: Call = pickle.loads(files.read_all(fds.call))
    use_resource_tracker(fds.tracker)

    with _failure_recorded(call, fds, None):
        processes: list[RankProcess] = pickle.loads(call.processes)
        with inheriting():
            _prepare_as_child(call, processes)
            rank = init().rank
            use_resource_tracker(fds.tracker)  # again, since a fork makes newer Pythons drop it
            os.environ.update(call.environment)
            model = init().model() if call.has_model else {}
            passed = fd_passing.take(fds, call.fd_count + len(call.offers))
            staged = gpu_arguments.take(call.offers, passed[call.fd_count :], model)
            arguments = unpack(call.pickled, {**model, **staged}, [*map(PassedFd, passed[: call.fd_count])])

    result = b""

    def body() -> None:
        nonlocal result
        with _failure_recorded(call, fds, rank):
            result = _run(call, rank, **arguments.value)

    # This also waits for the threads that fn left running, which may still write to shared tensors.
    if exit_code := processes[rank].bootstrap(body, fds.lifeline):
        sys.exit(exit_code)
    if shared_blocks := write_back.shared_blocks(arguments):
        run_exit_handlers()

    # The rank that gets the lock last does so after all have finished, so its copy has every write.
    with _failure_recorded(call, fds, rank), files.locked(fds.shared):
        write_back.save(arguments, fds.shared, staged)
    files.append_record(fds.exit_log, ExitRecord(rank, result, None, shared_blocks))


def _prepare_as_child(call: Call, processes: Sequence[RankProcess]) -> None:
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
        return pickle_with_tensors(result, call.by_value)
    except Exception as error:
        raise InvalidError(f"the result of rank {rank} cannot travel to the caller: {error}") from error


def _own_rank() -> int:
    """Rank 0 in a process that has yet to fork into ranks: what fails there would have failed in every rank."""
    return int(os.environ.get("LOCAL_RANK", 0))


@contextlib.contextmanager
def _failure_recorded(call: Call, fds: Descriptors, rank: int | None) -> Iterator[None]:
    """Puts what the block raises in the exit log at once, and then exits."""
    try:
        yield
    except BaseException as error:
        exceptions.record(error)  # for the launcher, which decides whom to blame
        record = _describe_failure(_own_rank() if rank is None else rank, error, call)
        files.append_record(fds.exit_log, record)
        error_files.write(call.error_folder, record)
        if isinstance(error, SystemExit):
            raise
        sys.exit(1)


def _describe_failure(rank: int, error: BaseException, call: Call) -> ExitRecord:
    if isinstance(error, SystemExit):
        return ExitRecord(rank, b"", f"called sys.exit({error.code!r})", [])
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        pickled = pickle_with_tensors(error, call.by_value)
    except Exception:
        pickled = b""
    return ExitRecord(rank, pickled, f"raised:\n\n{text.rstrip()}", [], text)


if __name__ == "__main__":
    main()
