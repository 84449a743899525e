"""Ten times the model, the tensors and the ranks, and loads from a cold disk and after an idle spell.

It needs 5 GB of disk, and 12 of RAM.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

from safetensors.numpy import load_file

from .. import models
from ..measure import Options, Trial, race
from ..models import EVERY_PAGE, EVERY_WORD, Model
from ..results import Figure, Row, amount
from .model import PEERS

FACTOR = 10

Job = tuple[Model, int]  # and its number of ranks


def compare(options: Options, work: str, large: Job, base: str, small: Job) -> Iterator[Row]:
    jobs, peer = {"large": large, "small": small}, f"rankrun, {base}"
    # Each job's runs follow each other: in between turns, a virtual machine would give gigabytes back to its host.
    times: dict[str, Figure] = {}
    for name, job in jobs.items():
        times |= race([models.native_time(name, *job, EVERY_PAGE)], options.repeats(7))
    yield Row(work, times.get("large"), peer, times.get("small"))
    sizes = race([models.native_memory(name, *job) for name, job in jobs.items()], repeats=0)
    yield Row(f"{work}: memory", sizes.get("large"), peer, sizes.get("small"), "B")


def more_bytes(options: Options, model: Model, ranks: int) -> Iterator[Row]:
    arrays = load_file(model.path)
    with models.written({f"{i}.{name}": array for i in range(FACTOR) for name, array in arrays.items()}) as large:
        large_size, size = (amount(each.path.stat().st_size, "B") for each in (large, model))
        yield from compare(options, f"{large_size} to {ranks} ranks", (large, ranks), size, (model, ranks))


def more_tensors(options: Options, ranks: int) -> Iterator[Row]:
    count = options.size(100_000, smoke=100)
    with (
        models.written(models.numbered(count, words_each=4)) as small,
        models.written(models.numbered(FACTOR * count, words_each=4)) as large,
    ):
        work = f"{FACTOR * count:,} tensors to {ranks} ranks"
        yield from compare(options, work, (large, ranks), f"{count:,} tensors", (small, ranks))


def more_ranks(options: Options, model: Model) -> Iterator[Row]:
    ranks = options.size(64, smoke=2)
    work = f"GPT-2 to {FACTOR * ranks} ranks"
    return compare(options, work, (model, FACTOR * ranks), f"{ranks} ranks", (model, ranks))


def after(options: Options, work: str, prepare: Callable[[], None], ways: list[str], job: Job) -> Iterator[Row]:
    """Beside some of the peers' ways, with `prepare` before each run."""

    def prepared(warm_trial: Trial) -> Trial:
        def trial() -> list[tuple[str, float]]:
            prepare()
            return warm_trial()

        return trial

    trials = [models.native_time("rankrun", *job, EVERY_WORD), *(models.peers_time([way], *job) for way in ways)]
    figures = race([prepared(trial) for trial in trials], options.repeats(3))
    for way in ways:
        yield Row(f"GPT-2 {work}, read by {job[1]} `cow` ranks", figures.get("rankrun"), PEERS[way], figures.get(way))


def run(options: Options) -> Iterator[Row]:
    ranks = options.size(4, smoke=2)
    with models.gpt2(options) as model:
        yield from more_bytes(options, model, ranks)
        yield from more_tensors(options, ranks)
        yield from more_ranks(options, model)
        yield from after(options, "from a cold disk", model.evict, ["load_file"], (model, ranks))
        idle_s = options.size(10, smoke=0)
        rest = partial(time.sleep, idle_s)
        yield from after(options, f"after {idle_s} idle seconds", rest, ["share", "load_file"], (model, ranks))
