"""Where the programs are, and each launcher's command line, with its best settings for one machine."""

import os
import shutil
import socket
import sys
from pathlib import Path

Command = list[str | int | Path]

ROOT = Path(__file__).resolve().parents[3]
WORK = ROOT / "build/bench"
BIN = WORK / "bin"
PROGRAMS = ROOT / "tests/bench/programs"

ENVIRONMENT = os.environ | {
    "PYTHON_EXEC": sys.executable,
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Otherwise torchrun's restarted ranks can read the last attempt's addresses from its store, and fail.
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
}

# Makes torchrun fork its ranks from itself, with torch imported. A script then ends without its atexit handlers.
TORCHRUN_FORK: Command = ["--run-path", "--start-method", "fork"]


def rankrun(ranks: int) -> Command:
    return [ROOT / "build/release/bin/rankrun", "-n", ranks]


def hydra(ranks: int) -> Command:
    return ["mpiexec.hydra", "-launcher", "fork", "-n", ranks]


def open_mpi(ranks: int) -> Command:
    """Shared memory only, so that it probes no network and looks for no remote shell."""
    settings = ["--mca", "plm", "isolated", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    launcher = shutil.which("mpirun.openmpi") or "mpirun"
    return [launcher, "--allow-run-as-root", "--oversubscribe", *settings, "-n", ranks]


def torchrun(ranks: int, restarts: int = 0) -> Command:
    """The static rendezvous starts soonest, but keeps one store for all attempts, so it is not used with restarts."""
    command: Command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    command += ["--monitor-interval", "0.01", "--max-restarts", restarts]
    if restarts:
        return [*command, "--standalone", "--local-addr", "127.0.0.1"]
    return [*command, "--master-addr", "127.0.0.1", "--master-port", _free_port()]


def on_two_cores(command: Command) -> Command:
    return ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])), *command]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
