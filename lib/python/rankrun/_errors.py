"""The package's exceptions, and which status of the C library each stands for."""

import builtins


class Error(Exception):
    """The base of all rankrun's errors. A failed system or CUDA call is raised as this itself."""

    __module__ = "rankrun"


class InvalidError(Error, ValueError):
    """A bad argument, a malformed file, or a call that is not allowed here."""

    __module__ = "rankrun"


class NoModelError(Error):
    """The job has no model."""

    __module__ = "rankrun"


class TimeoutError(Error, builtins.TimeoutError):
    """The time ran out; nothing was sent or received."""

    __module__ = "rankrun"


class PeerGoneError(Error):
    """A rank that the call waits for has exited."""

    __module__ = "rankrun"


class LimitError(Error):
    """Out of memory or descriptors, or past a documented limit."""

    __module__ = "rankrun"


class UnsupportedError(Error):
    """This machine, framework or job cannot do it."""

    __module__ = "rankrun"


class RankError(Error):
    """A job of `spawn` failed. `rank` failed first, or is None if none did; `status` is the job's exit status."""

    __module__ = "rankrun"

    def __init__(self, message: str, rank: int | None = None, status: int = 1) -> None:
        super().__init__(message)
        self.rank = rank
        self.status = status


def class_of(status: int) -> type[Error]:
    """The exception for a rankrun_status."""
    classes = {1: InvalidError, 2: NoModelError, 3: TimeoutError, 4: PeerGoneError, 5: LimitError, 6: UnsupportedError}
    return classes.get(status, Error)
