"""Runs the native launcher for one call of spawn, and collects what its ranks left."""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from multiprocessing import resource_tracker
from typing import Any

from rankrun import _native
from rankrun._errors import InvalidError, RankError
from rankrun._spawn import controller, error_files, files, relay
from rankrun._spawn.files import Descriptors, Ending
from rankrun._spawn.layout import Layout
from rankrun._spawn.outcome import first_failure
from rankrun._spawn.packing import pack, pack_for_child
from rankrun._spawn.process import PROCESS_CLASSES, interpreter_flags
from rankrun._spawn.spans import is_array

_LAUNCHER = os.path.join(os.path.dirname(_native.__file__), "rankrun")
_RANK_PROGRAM = "rankrun._spawn.rank"

_lifelines: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _close_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


# Otherwise a forked child of the caller, such as a data loader's worker, would keep the job alive after it.
os.register_at_fork(after_in_child=_close_lifelines)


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
        call, self._layout, passed_fds = pack(fn, args)
        if not policies:
            _refuse_shared_memory(self._layout)
        self._nprocs = nprocs
        self._shares = bool(call.blocks) and any(policy.strip().lower().endswith("shared") for policy in policies)
        self._error_folder = call.error_folder
        self._last_endings: list[Ending] | None = None

        with contextlib.ExitStack() as resources, contextlib.ExitStack() as until_started:
            self._open_files(resources, until_started)
            options = ["--standalone", "--nnodes=1", f"--ranks={nprocs}", f"--start-method={start_method}"]
            options += [f"--policy={policy}" for policy in policies]
            if call.blocks:
                self._layout.write_model(self._fds.model)
                options += [f"--model=/proc/self/fd/{self._fds.model}", f"--device={self._layout.device()}"]
            self._check(options)

            self.processes = [PROCESS_CLASSES[start_method](daemon) for _ in range(nprocs)]
            call.processes = pack_for_child(self.processes)
            files.write_at(self._fds.call, 0, pickle.dumps(call))
            relay.put(self._fds, passed_fds, nprocs)
            self._start(options, _rank_command(start_method, call.imports), resources)
            for process, handle in zip(self.processes, self.controller.ranks, strict=True):
                process.attach(handle)
            self._resources = resources.pop_all()

    def _open_files(self, resources: contextlib.ExitStack, until_started: contextlib.ExitStack) -> None:
        read_end, write_end = os.pipe()
        _lifelines.add(resources.enter_context(io.FileIO(write_end, "wb")))
        lifeline = _keep(read_end, resources)
        # Only the job keeps these. The caller may wait for the end of the tracker, or of a pipe that is in the relay.
        tracker = _keep(os.dup(resource_tracker.getfd() or 0), until_started)
        relay_ends = [_keep(end.detach(), until_started) for end in socket.socketpair(type=socket.SOCK_SEQPACKET)]
        call, model, shared, journal, self._report = (_keep(_native.anonymous_file(), resources) for _ in range(5))
        self._fds = Descriptors(call, model, shared, journal, lifeline, tracker, *relay_ends)

    def _check(self, options: list[str]) -> None:
        """The ranks share the caller's stderr, so a run of its own is the way to get a refusal's text."""
        command = [_LAUNCHER, "--check", *options]
        check = subprocess.run(command, env=_environment(), pass_fds=[self._fds.model], capture_output=True)
        if check.returncode != 0:
            raise InvalidError(check.stderr.decode(errors="replace").replace("rankrun: ", "").strip())

    def _start(self, options: list[str], command: list[str], resources: contextlib.ExitStack) -> None:
        options = [*options, "--output=raw", "--stdin=none", "-q", f"--report=/proc/self/fd/{self._report}"]
        program = [*command, *map(str, self._fds)]
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()

        with contextlib.ExitStack() as until_started:
            ours, theirs = [], []
            for _ in range(1 + self._nprocs):
                one, other = socket.socketpair()
                ours.append(until_started.enter_context(one))
                theirs.append(_keep(other.detach(), until_started))
            environment = _environment() | {controller.VARIABLE: " ".join(map(str, theirs))}
            fds = [*self._fds, self._report, *theirs]
            self._process = subprocess.Popen([_LAUNCHER, *options, *program], env=environment, pass_fds=fds)
            self.controller = controller.Controller(ours[0].detach(), [end.detach() for end in ours[1:]])
            resources.callback(self.controller.close)
            resources.callback(self._process.wait)
            resources.callback(self._process.kill)

        # When the last write end closes, however the caller ends, the kernel kills the launcher, which ends the job.
        fcntl.fcntl(self._fds.lifeline, fcntl.F_SETOWN, self._process.pid)
        fcntl.fcntl(self._fds.lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self._fds.lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait(self, timeout: float | None, grace_s: float | None) -> bool:
        """Whether the job has ended. If a rank fails within the time, this stops the others and waits for them."""
        if not self.controller.wait(timeout, or_failure=True):
            return False
        if self.controller.has_failed():
            self.controller.wait(grace_s or 0, or_failure=False)
            self.controller.release(grace_s)
        self._await_launcher()
        return True

    def stop(self, grace_s: float | None) -> None:
        """Stops the job as SIGTERM does, and waits for it."""
        self.controller.stop(grace_s)
        self._await_launcher()

    def _await_launcher(self) -> None:
        """Popen holds a lock while it waits, on which a signal handler that stops the job would deadlock."""
        if self._process.returncode is None:
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self._process.wait()

    def close(self) -> None:
        """Kills whatever still runs. The processes and the error files stay usable."""
        with self._resources:
            # A success is not read again, since its results can be large.
            endings = self._endings() if self._has_failed() else []
            self._last_endings = [ending for ending in endings if ending.failure]
        del self._layout  # which holds the caller's tensors

    def _has_failed(self) -> bool:
        """The launcher's status reads as 0 if the caller ignores SIGCHLD, or has reaped it itself."""
        return self._process.returncode != 0 or self.controller.has_failed()

    def make_error_files(self) -> list[str]:
        error_files.make_folder(self._error_folder)
        for ending in self._endings():  # ranks that fail from now on write their own
            error_files.write(self._error_folder, ending)
        return [error_files.path_of(self._error_folder, rank) for rank in range(self._nprocs)]

    def _endings(self) -> list[Ending]:
        return files.read_endings(self._fds.journal) if self._last_endings is None else self._last_endings

    def collect(self) -> list[Any]:
        """The results of a job that has ended. It updates the caller's shared tensors, or raises the first failure."""
        endings = self._endings()
        if self._has_failed() or any(ending.failure for ending in endings):
            returncode = self._process.returncode or 1
            raise first_failure(endings, self.controller.ranks, returncode, files.read_all(self._report))

        values = {ending.rank: ending.value for ending in endings}
        silent = [rank for rank in range(self._nprocs) if rank not in values]
        if silent and self._shares:
            message = f"rank {silent[0]} left through os._exit(), so its writes to shared tensors may be lost"
            raise RankError(message, silent[0], 0)
        self._layout.read_back(self._fds.shared, {block for ending in endings for block in ending.shared_blocks})
        return [pickle.loads(values[rank]) if rank in values else None for rank in range(self._nprocs)]


def _keep(fd: int, resources: contextlib.ExitStack) -> int:
    """Takes over a descriptor for the launcher, at a number that is not that of a standard stream."""
    try:
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)
    resources.callback(os.close, moved)
    return moved


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("PET_")}


def _rank_command(start_method: str, imports: list[str]) -> list[str]:
    """The launcher's last options, and the program. It would start Python without the caller's flags, such as -O."""
    python = [sys.executable, *interpreter_flags(), "-u"]
    if start_method != "forkserver":
        return [*python, "-m", _RANK_PROGRAM]
    # To the launcher, a fork server that it did not start is a program that forks.
    preload = ",".join([*imports, "rankrun._spawn.packing"])
    server = ["-c", "from rankrun._forkserver import main; main()", "--preload", preload]
    return ["--start-method=fork", *python, *server, "--module", _RANK_PROGRAM, "--"]


def _refuse_shared_memory(layout: Layout) -> None:
    """Its owner may count on the ranks' writes, as Hogwild does, or may not; either guess would be silently wrong."""
    for span, owner in layout.owners.items():
        if span.device == "cpu" and not is_array(owner) and owner.is_shared():
            raise InvalidError(
                f'{layout.name_of(span)} is in shared memory, so say what the ranks get: policy="shared" to see '
                'each other\'s writes, or policy="cow" to keep them apart'
            )
