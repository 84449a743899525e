"""Load a model once per node, and hand it to each rank of a training job under a policy.

PYTEST_DONT_REWRITE: this is a part of a pytest plug-in, and may be imported before pytest starts.
"""

from rankrun import multiprocessing
from rankrun._bundle import Bundle, load
from rankrun._ddp import prepare_ddp
from rankrun._errors import (
    Error,
    InvalidError,
    LimitError,
    NoModelError,
    PeerGoneError,
    RankError,
    TimeoutError,
    UnsupportedError,
)
from rankrun._job import Job, init
from rankrun._keep.kept import Kept
from rankrun._load_once.call import load_once
from rankrun._native import version as __version__
from rankrun._spawn.caller import SpawnContext, spawn
from rankrun._tensor import Tensor

__all__ = [
    "Bundle",
    "Error",
    "InvalidError",
    "Job",
    "Kept",
    "LimitError",
    "NoModelError",
    "PeerGoneError",
    "RankError",
    "SpawnContext",
    "Tensor",
    "TimeoutError",
    "UnsupportedError",
    "__version__",
    "init",
    "load",
    "load_once",
    "multiprocessing",
    "prepare_ddp",
    "spawn",
]
