"""The models that are read, and the trials that read them. safetensors and NumPy work out the expected sums."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.numpy import load_file, save_file

from . import commands, process
from .commands import BIN, PROGRAMS, WORK, Command
from .measure import Options, Trial, require

Arrays = dict[str, np.ndarray[Any, Any]]

# Strides, in 32-bit words.
EVERY_WORD = 1
EVERY_PAGE = 1024


@dataclass(frozen=True)
class Model:
    path: Path
    sums: dict[int, int]  # by stride

    def check(self, totals: Sequence[str], ranks: int, stride: int) -> None:
        require(list(totals) == [str(self.sums[stride])] * ranks, f"ranks read wrong values from {self.path}")

    def evict(self) -> None:
        """Drops the file from the page cache."""
        with self.path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def describe(path: Path, arrays: Arrays) -> Model:
    words = [array.reshape(-1).view(np.uint32) for array in arrays.values()]
    strides = (EVERY_WORD, EVERY_PAGE)
    return Model(
        path, {step: sum(int(part[::step].sum(dtype=np.uint32)) for part in words) % 2**32 for step in strides}
    )


def numbered(count: int, words_each: int) -> Arrays:
    rows = np.arange(count * words_each, dtype=np.int32).reshape(count, words_each)
    return {f"t{i}": row for i, row in enumerate(rows)}


@contextmanager
def written(arrays: Arrays) -> Iterator[Model]:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        path = Path(folder, "model.safetensors")
        save_file(arrays, path)
        with path.open("rb") as file:
            os.fsync(file.fileno())  # so that it can be evicted, and is not written out during a trial
        model = describe(path, arrays)
        del arrays
        yield model


@contextmanager
def gpt2(options: Options) -> Iterator[Model]:
    if options.is_smoke:
        with written(numbered(16, 65536)) as model:
            yield model
        return
    place = ("openai-community/gpt2", "model.safetensors")
    cached = try_to_load_from_cache(*place)
    path = Path(cached if isinstance(cached, str) else hf_hub_download(*place))
    yield describe(path, load_file(path))


def _native_command(model: Model, ranks: int, policy: str, stride: int) -> Command:
    return [*commands.rankrun(ranks), "--model", model.path, "--policy", policy, BIN / "read_model", stride]


def native_time(name: str, model: Model, ranks: int, stride: int, policy: str = "cow") -> Trial:
    """From before the launcher starts until the last rank has read the model."""

    def trial() -> list[tuple[str, float]]:
        run = process.run(_native_command(model, ranks, policy, stride))
        model.check([total for total, _ in run.lines], ranks, stride)
        return [(name, max(float(end_s) for _, end_s in run.lines) - run.start_s)]

    return trial


def native_memory(name: str, model: Model, ranks: int) -> Trial:
    """The PSS and page tables of the whole job, once its cow ranks have touched each page."""

    def trial() -> list[tuple[str, float]]:
        with process.held(_native_command(model, ranks, "cow", EVERY_PAGE), ranks) as (lines, pids):
            model.check([total for total, _ in lines], ranks, EVERY_PAGE)
            return [(name, process.memory_bytes(pids, "Pss") + process.memory_bytes(pids, "VmPTE"))]

    return trial


def python_time(name: str, model: Model, ranks: int) -> Trial:
    """From the end of the ranks' imports until the last has read the model."""

    def trial() -> list[tuple[str, float]]:
        settings: Command = ["--start-method", "forkserver", "--preload", "torch", "--model", model.path]
        run = process.run([*commands.rankrun(ranks), *settings, PROGRAMS / "read_model.py"])
        totals, starts_s, ends_s = zip(*run.lines, strict=True)
        model.check(totals, ranks, EVERY_WORD)
        return [(name, max(map(float, ends_s)) - min(map(float, starts_s)))]

    return trial


def peers_time(ways: Sequence[str], model: Model, ranks: int) -> Trial:
    """From the end of the ranks' start-up until the last has read it all. Of a way named twice, the second counts."""

    def trial() -> list[tuple[str, float]]:
        run = process.run([sys.executable, PROGRAMS / "read_model_peers.py", model.path, ranks, *ways])
        samples = []
        for way in set(ways):
            lines = [line for line in run.lines if line[0] == way][-ranks:]
            model.check([total for _, total, _ in lines], ranks, EVERY_WORD)
            samples.append((way, max(float(seconds) for _, _, seconds in lines)))
        return samples

    return trial
