"""SmolLM2-135M as float32, through load_once and through from_pretrained in every rank.

Memory is the machine's: what is anonymous or shared, and page tables. That includes what the launcher holds without
mapping it, which no process's figures show. It leaves out the page cache, where the files are in either case. What one
more rank adds is too small to see there, so it is the most that a rank's own anonymous memory and page tables grew, of
all but the first rank.
"""

import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from .. import commands, process
from ..commands import PROGRAMS, WORK, Command
from ..measure import Options, Trial, race, require
from ..results import Row

PEER = "`from_pretrained`"
PRELOAD = "auto,transformers.models.auto.modeling_auto,transformers.models.llama.modeling_llama"
SAMPLE_S = 0.002
PAUSE_S = 0.3


@dataclass(frozen=True)
class Model:
    folder: Path
    total: int


@dataclass(frozen=True)
class Attempt:
    start_s: float  # when the first rank began to load
    end_s: float  # when the last had the model
    ready_s: float  # when the first had built DDP
    rank_bytes: float


@contextmanager
def stored(options: Options, dtype: str) -> Iterator[Model]:
    """The model in a folder, with its weights of that dtype."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    if options.is_smoke:
        tiny = LlamaConfig(
            vocab_size=1024, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=1
        )
        model = LlamaForCausalLM(tiny).bfloat16().float()
    else:
        source = snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=["config.json", "model.safetensors"])
        model = LlamaForCausalLM.from_pretrained(source, dtype=torch.float32)
    total = sum(int(weight.detach().view(torch.int32).sum()) for weight in model.parameters()) % 2**32
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        model.to(getattr(torch, dtype)).save_pretrained(folder)
        del model
        yield Model(Path(folder), total)


def run_job(model: Model, way: str, ranks: int, method: str, pause_s: float = 0, restarts: int = 0) -> list[Attempt]:
    settings: Command = ["--start-method", method, "--max-restarts", restarts]
    settings += ["--preload", PRELOAD] if method == "forkserver" else []
    program: Command = [PROGRAMS / "load_model.py", model.folder, way, str(pause_s)]
    lines = process.run([*commands.rankrun(ranks), *settings, *program]).lines
    attempts = []
    for number in range(1 + restarts):
        totals, *figures = zip(*(line[1:] for line in lines if line[0] == str(number)), strict=True)
        require(totals == (str(model.total),) * ranks, f"the ranks that loaded {way} have wrong weights")
        starts_s, ends_s, ready_s, growths = ([*map(float, column)] for column in figures)
        attempts.append(Attempt(min(starts_s), max(ends_s), min(ready_s), max(growths)))
    return attempts


def load_time(model: Model, way: str, ranks: int, method: str) -> Trial:
    def trial() -> list[tuple[str, float]]:
        attempts = run_job(model, way, ranks, method, restarts=int(way == "reuse"))
        names = [way, "restart"][: len(attempts)]
        return [(name, attempt.end_s - attempt.start_s) for name, attempt in zip(names, attempts, strict=True)]

    return trial


def used_bytes() -> int:
    text = Path("/proc/meminfo").read_text()
    return 1024 * sum(map(int, re.findall(r"^(?:AnonPages|Shmem|PageTables): +(\d+)", text, re.MULTILINE)))


@contextmanager
def sampling_memory() -> Iterator[list[tuple[float, int]]]:
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_S):
            samples.append((time.monotonic(), used_bytes()))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def load_memory(model: Model, way: str, ranks: int) -> Trial:
    """What the load adds, under spawn. A forked rank also copies the pages of Python's own that it touches."""

    def trial() -> list[tuple[str, float]]:
        with sampling_memory() as samples:
            [attempt] = run_job(model, way, ranks, "spawn", PAUSE_S)
        used = [used for time_s, used in samples if attempt.start_s - PAUSE_S / 2 < time_s < attempt.ready_s]
        return [(way, used[-1] - used[0]), (f"{way} peak", max(used) - used[0]), (f"{way} rank", attempt.rank_bytes)]

    return trial


def time_rows(options: Options, model: Model, work: str, ranks: int) -> Iterator[Row]:
    for method in ("forkserver", "spawn"):
        trials = [load_time(model, way, ranks, method) for way in ("once", "plain", "reuse")]
        times = race(trials, options.repeats(5 if method == "forkserver" else 3))
        yield Row(f"{work}, `{method}`", times.get("once"), PEER, times.get("plain"))
        yield Row(
            f"{work}, `{method}`: a restart with `reuse`",
            times.get("restart"),
            "rankrun, the first attempt",
            times.get("reuse"),
        )


def memory_rows(model: Model, work: str, ranks: int) -> Iterator[Row]:
    sizes = race([load_memory(model, way, ranks) for way in ("once", "plain")], repeats=0)
    for what, suffix in [("memory", ""), ("memory at the peak", " peak"), ("memory of one more rank", " rank")]:
        yield Row(f"{work}: {what}", sizes.get(f"once{suffix}"), PEER, sizes.get(f"plain{suffix}"), "B")


def run(options: Options) -> Iterator[Row]:
    ranks = options.size(4, smoke=2)
    with stored(options, "bfloat16") as model:
        work = f"`load_once` of SmolLM2 in {ranks} ranks"
        yield from time_rows(options, model, work, ranks)
        yield from memory_rows(model, work, ranks)
    with stored(options, "float32") as model:
        work = f"`load_once` of SmolLM2 in {ranks} ranks, from a float32 file"
        times = race([load_time(model, way, ranks, "forkserver") for way in ("once", "plain")], options.repeats(5))
        yield Row(f"{work}, `forkserver`", times.get("once"), PEER, times.get("plain"))
        sizes = race([load_memory(model, way, ranks) for way in ("once", "plain")], repeats=0)
        yield Row(f"{work}: memory", sizes.get("once"), PEER, sizes.get("plain"), unit="B")
