"""torch's error files: one for each rank that raised, with its pickled traceback.

Their folder is made only when the caller asks for their names, so any other job leaves nothing behind.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle

from rankrun._spawn.files import ExitRecord


def choose_folder() -> str:
    return os.path.abspath(os.path.join(os.environ.get("TMPDIR") or "/tmp", f"rankrun-{os.urandom(16).hex()}"))


def make_folder(folder: str) -> None:
    """The folder is removed when this process exits."""
    os.mkdir(folder, 0o700)
    atexit.register(_remove_folder, folder, os.getpid())


def path_of(folder: str, rank: int) -> str:
    return os.path.join(folder, f"{rank}.pickle")


def write(folder: str, record: ExitRecord) -> None:
    """Does nothing if the rank did not raise, if there is no folder, or if the file is there already."""
    if record.traceback:
        with contextlib.suppress(OSError), open(path_of(folder, record.rank), "xb") as file:
            pickle.dump(record.traceback, file)


def _remove_folder(folder: str, owner_pid: int) -> None:
    import shutil

    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
