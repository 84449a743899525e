"""Runs the native launcher for one call of spawn, and collects what its ranks left."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import IO, Any

from rankrun import _native
from rankrun._errors import InvalidError, RankError
from rankrun._spawn import files
from rankrun._spawn.files import Descriptors
from rankrun._spawn.layout import Layout
from rankrun._spawn.outcome import first_failure
from rankrun._spawn.packing import pack
from rankrun._spawn.spans import is_array

_LAUNCHER = os.path.join(os.path.dirname(_native.__file__), "rankrun")
_RANK_PROGRAM = "rankrun._spawn.rank"

_lifelines: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _close_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


# Otherwise a forked child of the caller, such as a data loader's worker, would keep the job alive after it.
os.register_at_fork(after_in_child=_close_lifelines)


class Launch:
    """A running job. Call close() in every case."""

    def __init__(
        self, fn: Callable[..., object], args: Sequence[Any], nprocs: int, start_method: str, policies: list[str]
    ) -> None:
        call, self._layout, extra_fds = pack(fn, args)
        if not policies:
            _refuse_shared_memory(self._layout)
        self._nprocs = nprocs
        self._shares = bool(call.blocks) and any(policy.strip().lower().endswith("shared") for policy in policies)

        with contextlib.ExitStack() as resources:

            def keep(fd: int) -> int:
                # Standard streams that the caller has closed must not be taken for these.
                try:
                    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
                finally:
                    os.close(fd)
                resources.callback(os.close, moved)
                return moved

            read_end, write_end = os.pipe()
            _lifelines.add(resources.enter_context(open(write_end, "wb", buffering=0)))
            lifeline = keep(read_end)
            call_fd, model, shared, journal, self._report = (keep(_native.anonymous_file()) for _ in range(5))
            self._fds = Descriptors(call_fd, model, shared, journal, lifeline)
            files.write_at(call_fd, 0, pickle.dumps(call))

            options = ["--standalone", "--nnodes=1", f"--ranks={nprocs}", f"--start-method={start_method}"]
            options += [f"--policy={policy}" for policy in policies]
            if call.blocks:
                self._layout.write_model(model)
                options += [f"--model=/proc/self/fd/{model}", f"--device={self._layout.device()}"]
            self._start(options, _rank_command(start_method, call.imports), extra_fds, resources)
            self._resources = resources.pop_all()

    def _start(
        self, options: list[str], command: list[str], extra_fds: list[int], resources: contextlib.ExitStack
    ) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PET_")}
        fds = [*self._fds, self._report, *extra_fds]

        # The ranks share the caller's stderr, so a run of its own is the way to get a refusal's text.
        check = subprocess.run([_LAUNCHER, "--check", *options], env=environment, pass_fds=fds, capture_output=True)
        if check.returncode != 0:
            raise InvalidError(check.stderr.decode(errors="replace").replace("rankrun: ", "").strip())

        options = [*options, "--output=raw", "--stdin=none", "-q", f"--report=/proc/self/fd/{self._report}"]
        program = [*command, *map(str, self._fds)]
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        self._process = subprocess.Popen([_LAUNCHER, *options, *program], env=environment, pass_fds=fds)
        resources.callback(self._process.wait)
        resources.callback(self._process.kill)

        # When the last write end closes, however the caller ends, the kernel kills the launcher, which ends the job.
        fcntl.fcntl(self._fds.lifeline, fcntl.F_SETOWN, self._process.pid)
        fcntl.fcntl(self._fds.lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self._fds.lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait(self, timeout: float | None) -> bool:
        """Whether the job has ended."""
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        return True

    def stop(self) -> None:
        """Stops the job as SIGTERM does, and waits for it."""
        self._process.terminate()
        self._process.wait()

    def close(self) -> None:
        self._resources.close()

    def collect(self) -> list[Any]:
        """The results of a job that has ended. It updates the caller's shared tensors, or raises the first failure."""
        endings = files.read_endings(self._fds.journal)
        if self._process.returncode != 0 or any(ending.failure for ending in endings):
            raise first_failure(endings, self._process.returncode, files.read_all(self._report))

        values = {ending.rank: ending.value for ending in endings}
        silent = [rank for rank in range(self._nprocs) if rank not in values]
        if silent and self._shares:
            message = f"rank {silent[0]} left through os._exit(), so its writes to shared tensors may be lost"
            raise RankError(message, silent[0], 0)
        self._layout.read_back(self._fds.shared, {block for ending in endings for block in ending.shared_blocks})
        return [pickle.loads(values[rank]) if rank in values else None for rank in range(self._nprocs)]


def _rank_command(start_method: str, imports: list[str]) -> list[str]:
    """The launcher's last options, and the program. It would start Python without the caller's flags, such as -O."""
    python = [sys.executable, *subprocess._args_from_interpreter_flags(), "-u"]  # type: ignore[attr-defined]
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
