"""Runs the native launcher for one call of spawn, and collects what its ranks left."""

from __future__ import annotations

import contextlib
import os
import pickle
import resource
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing import resource_tracker
from typing import Any

from rankrun import _native
from rankrun._errors import InvalidError, RankError
from rankrun._launcher import LAUNCHER, Lifeline, environment, job_flags, own_fd
from rankrun._packer.file_io import write_at
from rankrun._packer.layout import Layout
from rankrun._packer.spans import is_array
from rankrun._spawn import controller, error_files, fd_passing, files, write_back
from rankrun._spawn.call import make_call, pickle_for_child
from rankrun._spawn.files import Descriptors, ExitRecord
from rankrun._spawn.gpu_arguments import Staged
from rankrun._spawn.outcome import first_failure
from rankrun._spawn.process import PROCESS_CLASSES
from rankrun._workarounds.cpython import interpreter_flags

_RANK_PROGRAM = "rankrun._spawn.rank"
_MANY_RANKS = 1024


class Launch:
    """A running job. Call close() in every case."""

    def __init__(
        self,
        fn: Callable[..., object],
        args: Sequence[Any],
        nprocs: int,
        daemon: bool,
        start_method: str,
        policies: list[str],
    ) -> None:
        call, self._layout, passed_fds = make_call(fn, args)
        if not policies:
            _refuse_shared_memory(self._layout)
        _check_large_rank_count(nprocs)
        self._nprocs = nprocs
        self._shares = call.has_model and any(policy.strip().lower().endswith("shared") for policy in policies)
        self._error_folder = call.error_folder
        self._last_records: list[ExitRecord] | None = None

        with contextlib.ExitStack() as resources, contextlib.ExitStack() as until_started:
            self._open_files(resources, until_started)
            options = job_flags(nprocs, start_method, policies)
            self._staged = Staged(self._layout, policies, nprocs)
            call.offers = self._staged.offers
            model_fds = _make_model(self._layout, self._staged, until_started) if call.has_model else []
            if model_fds:  # the launcher takes the bundle through the controller, and this path only names it
                options += [f"--model=/proc/self/fd/{model_fds[-1]}", f"--device={self._layout.device()}"]

            self.processes = [PROCESS_CLASSES[start_method](daemon) for _ in range(nprocs)]
            call.processes = pickle_for_child(self.processes)
            write_at(self._fds.call, 0, pickle.dumps(call))
            fd_passing.put(self._fds, [*passed_fds, *self._staged.fds], nprocs)
            self._staged.end_offers()
            self._start(options, _rank_command(start_method, call.imports), model_fds, resources)
            if refusal := self.controller.wait_for_refusal():
                for handle in self.controller.ranks:
                    handle.close()
                raise _invalid_error(refusal)
            for process, handle in zip(self.processes, self.controller.ranks, strict=True):
                process.attach(handle)
            self._resources = resources.pop_all()

    def _open_files(self, resources: contextlib.ExitStack, until_started: contextlib.ExitStack) -> None:
        self._lifeline = Lifeline(resources)
        # Closed here once the job has started, or the caller would never see the tracker exit, or a passed pipe end.
        tracker = own_fd(os.dup(resource_tracker.getfd() or 0), until_started)
        fd_sockets = [own_fd(end.detach(), until_started) for end in socket.socketpair(type=socket.SOCK_SEQPACKET)]
        call, shared, exit_log, self._report = (own_fd(_native.anonymous_file(), resources) for _ in range(4))
        self._fds = Descriptors(call, shared, exit_log, self._lifeline.fd, tracker, *fd_sockets)

    def _start(
        self, options: list[str], command: list[str], model_fds: list[int], resources: contextlib.ExitStack
    ) -> None:
        options = [*options, "--output=raw", "--stdin=none", f"--report=/proc/self/fd/{self._report}"]
        program = [*command, *map(str, self._fds)]
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()

        with contextlib.ExitStack() as until_started:
            ours, theirs = [], []
            for _ in range(1 + len(self.processes)):
                one, other = socket.socketpair()
                ours.append(until_started.enter_context(one))
                theirs.append(own_fd(other.detach(), until_started))
            listing = ";".join(" ".join(map(str, part)) for part in (theirs, model_fds) if part)
            variables = environment() | {controller.VARIABLE: listing}
            fds = [*self._fds, self._report, *theirs, *model_fds]
            self._process = subprocess.Popen([LAUNCHER, *options, *program], env=variables, pass_fds=fds)
            self.controller = controller.Controller(ours[0].detach(), [end.detach() for end in ours[1:]])
            resources.callback(self.controller.close)
            resources.callback(self._process.wait)
            resources.callback(self._process.kill)
        self._lifeline.tie(self._process.pid)

    def wait(self, timeout: float | None, grace_s: float | None) -> bool:
        """Whether the job has ended. If a rank fails within the time, this stops the others and waits for them."""
        if not self.controller.wait(timeout, or_failure=True):
            return False
        if self.controller.has_failed():
            self.controller.wait(grace_s or 0, or_failure=False)
            self.controller.release(grace_s)
        self._wait_for_launcher()
        return True

    def stop(self, grace_s: float | None) -> None:
        """Stops the job as SIGTERM does, and waits for it."""
        self.controller.stop(grace_s)
        self._wait_for_launcher()

    def _wait_for_launcher(self) -> None:
        """Waits outside Popen.wait(), whose lock would deadlock a signal handler that stops the job."""
        if self._process.returncode is None:
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self._process.wait()

    def close(self) -> None:
        """Kills whatever still runs. The processes and the error files stay usable."""
        with self._resources:
            # A success is not read again, since its results can be large.
            records = self._records() if self._has_failed() else []
            self._last_records = [record for record in records if record.failure]
        del self._layout, self._staged  # which hold the caller's tensors

    def _has_failed(self) -> bool:
        """The launcher's status reads as 0 if the caller ignores SIGCHLD, or has reaped it itself."""
        return self._process.returncode != 0 or self.controller.has_failed()

    def make_error_files(self) -> list[str]:
        error_files.make_folder(self._error_folder)
        for record in self._records():  # ranks that fail from now on write their own
            error_files.write(self._error_folder, record)
        return [error_files.path_of(self._error_folder, rank) for rank in range(self._nprocs)]

    def _records(self) -> list[ExitRecord]:
        return files.read_records(self._fds.exit_log) if self._last_records is None else self._last_records

    def collect(self) -> list[Any]:
        """The results of a job that has ended. It updates the caller's shared tensors, or raises the first failure."""
        records = self._records()
        if self._has_failed() or any(record.failure for record in records):
            returncode = self._process.returncode or 1
            raise first_failure(records, self.controller.ranks, returncode, files.read_all(self._report))

        values = {record.rank: record.value for record in records}
        silent = [rank for rank in range(self._nprocs) if rank not in values]
        if silent and self._shares:
            message = f"rank {silent[0]} left through os._exit(), so its writes to shared tensors may be lost"
            raise RankError(message, silent[0], 0)
        shared_blocks = {block for record in records for block in record.shared_blocks}
        write_back.apply(self._layout, self._fds.shared, shared_blocks, self._staged.shared)
        return [pickle.loads(values[rank]) if rank in values else None for rank in range(self._nprocs)]


def _make_model(layout: Layout, staged: Staged, resources: contextlib.ExitStack) -> list[int]:
    """The descriptors of a bundle of the arguments' memory. The memory is freed once the launcher has loaded it."""
    with contextlib.ExitStack() as originals:
        fds = layout.write_bundle(staged.devices)[:2]
        for fd in fds:
            originals.callback(os.close, fd)
        return [own_fd(os.dup(fd), resources) for fd in fds]


def _check_large_rank_count(nprocs: int) -> None:
    """Starting the launcher takes sockets for every rank. If they might run out, it first checks the count alone."""
    if nprocs > min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, _MANY_RANKS):
        command = [LAUNCHER, "--check", "--standalone", f"--ranks={nprocs}"]
        check = subprocess.run(command, env=environment(), capture_output=True)
        if check.returncode != 0:
            raise _invalid_error(check.stderr.decode(errors="replace"))


def _invalid_error(refusal: str) -> InvalidError:
    return InvalidError(refusal.replace("rankrun: ", "").strip())


def _rank_command(start_method: str, imports: list[str]) -> list[str]:
    """The launcher's last options, and the program. Python is named here, to pass on the caller's flags such as -O."""
    python = [sys.executable, *interpreter_flags(), "-u"]
    if start_method != "forkserver":
        return [*python, "-m", _RANK_PROGRAM]
    # The launcher's own fork server would lack those flags, so it is told to run this one as a program that forks.
    preload = ",".join([*imports, "rankrun._spawn.call", "rankrun._spawn.process", "rankrun._spawn.write_back"])
    server = ["-c", "from rankrun._forkserver import main; main()", "--preload", preload]
    return ["--start-method=fork", *python, *server, "--module", _RANK_PROGRAM, "--"]


def _refuse_shared_memory(layout: Layout) -> None:
    """A tensor in shared memory may be meant for Hogwild, or may not. Either default could be silently wrong."""
    for span, source in layout.sources.items():
        if span.device == "cpu" and not is_array(source.owner) and source.owner.is_shared():
            name = layout.blocks[source.block].names[0]
            raise InvalidError(
                f'{name} is in shared memory, so say what the ranks get: policy="shared" to see '
                'each other\'s writes, or policy="cow" to keep them apart'
            )
