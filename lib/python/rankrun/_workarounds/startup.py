"""What torch and the packages around it need when they are imported early, and forked afterwards."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from typing import Any

# ---- torch: importing it, and forking afterwards (every tested version)

# Importing this loads the hundreds of modules that the first DistributedDataParallel or optimizer would.
# Where it does not exist, ranks only start more slowly.
TORCH_COMPILER = "torch._dynamo"
# Its import shows that torch is really loading, and is not only being looked for. Without it, a hint is lost.
TORCH_EXTENSION = "torch._C"
# Unless this variable is set, torch.cuda.is_available() initialises CUDA, which a forked child then cannot use.
CUDA_CHECK_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"

# Packages that import torch on demand, or from too deep for a scan of the program to see.
BUILT_ON_TORCH = {
    *("accelerate", "deepspeed", "diffusers", "lightning", "lightning_fabric", "peft", "pytorch_lightning"),
    *("sentence_transformers", "timm", "torchaudio", "torchmetrics", "torchvision", "transformers", "trl"),
}
# Packages that refuse to load after torch, or then leave it unpatched.
IMPORTED_BEFORE_TORCH = {"comet_ml", "isaacgym", "unsloth"}


def renew_torch_pool(parent_pid: int) -> None:
    """In a forked child: replaces the thread pool that torch.set_num_threads() may have started in the parent.

    The child has none of that pool's threads, and would wait for them for ever as it exits.
    """
    with contextlib.suppress(OSError):
        if len(os.listdir(f"/proc/{parent_pid}/task")) == 1:
            return
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(torch.get_num_threads())


def resize_thread_pools(count: int) -> None:
    """Applies a new OMP_NUM_THREADS to torch and to NumPy's OpenBLAS, which read it only as they load."""
    import ctypes

    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if "OPENBLAS_NUM_THREADS" in os.environ:
        return
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line[line.index(b"/") :].strip()) for line in maps if b"openblas" in line.rsplit(b"/")[-1]}
    for path, prefix, suffix in itertools.product(filter(os.path.exists, paths), ("", "scipy_"), ("", "64_")):
        if resize := getattr(ctypes.CDLL(path), f"{prefix}openblas_set_num_threads{suffix}", None):
            resize(min(count, len(os.sched_getaffinity(0))))


# ---- Lightning 2, torchmetrics 1, datasets and NumPy

# These modules read the rank when they are imported, and refresh_cached_ranks() corrects them after a fork.
_LIGHTNING_RANK_CACHES = ("lightning.fabric.utilities.rank_zero", "lightning_fabric.utilities.rank_zero")
_METRICS_RANK_CACHE = "torchmetrics.utilities.prints"
RANK_CACHES = (*_LIGHTNING_RANK_CACHES, _METRICS_RANK_CACHE)


def refresh_cached_ranks() -> None:
    for name in RANK_CACHES:
        if hasattr(module := sys.modules.get(name), "rank_zero_only"):
            variable = "LOCAL_RANK" if name == _METRICS_RANK_CACHE else "RANK"
            vars(module)["rank_zero_only"].rank = int(os.environ[variable])


def reseed_fingerprints() -> None:
    """`datasets` names its cache files with this generator. Ranks that shared its seed would load each other's rows."""
    if generator := getattr(sys.modules.get("datasets.fingerprint"), "fingerprint_rng", None):
        generator.seed()


def seed_sequence(bit_generator: Any) -> object:
    """NumPy has a public name for it from 1.25."""
    return bit_generator.seed_seq if hasattr(bit_generator, "seed_seq") else bit_generator._seed_seq
