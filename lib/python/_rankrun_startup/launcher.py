"""The launcher's files, which the job's variables name by their paths under /proc, and this process's place in it."""

import os


def open_log(path: str, name: str, flags: int = 0) -> int:
    """Opens one of the launcher's memfds for writing, or raises OSError."""
    # Where a job has carried the variable to another machine or container, the path means something else.
    if os.readlink(path) != f"/memfd:{name} (deleted)":
        raise FileNotFoundError(path)
    return os.open(path, os.O_WRONLY | flags)


def is_child_of_python_rank() -> bool:
    """Whether another Python in the rank's session started this one, in which case the rank may survive its failure."""
    leader = os.getsid(0)
    return leader != os.getpid() and any(
        os.path.samefile(f"/proc/{pid}/exe", "/proc/self/exe") for pid in (leader, os.getppid())
    )
