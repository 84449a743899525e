"""Ten times the model, the tensors and the ranks, and a load from a cold disk. It needs 5 GB of disk, and 12 of RAM."""

from collections.abc import Iterator

from safetensors.numpy import load_file

from .. import models
from ..measure import Options, Trial, race, rehearsed
from ..models import EVERY_PAGE, EVERY_WORD, Model
from ..results import Row, Target, amount

FACTOR = 10

Job = tuple[Model, int]  # and its number of ranks


def compare(options: Options, work: str, large: Job, base: str, small: Job) -> Iterator[Row]:
    jobs, peer, target = {"large": large, "small": small}, f"rankrun, {base}", Target("within", FACTOR)
    trials = [rehearsed(models.native_time(name, *job, EVERY_PAGE)) for name, job in jobs.items()]
    times = race(trials, options.repeats(3))
    yield Row(work, times.get("large"), peer, times.get("small"), target)
    sizes = race([models.native_memory(name, *job) for name, job in jobs.items()], repeats=0)
    yield Row(f"{work}: memory", sizes.get("large"), peer, sizes.get("small"), target, "B")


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


def cold_disk(options: Options, model: Model, ranks: int) -> Iterator[Row]:
    def after_eviction(warm_trial: Trial) -> Trial:
        def trial() -> list[tuple[str, float]]:
            model.evict()
            return warm_trial()

        return trial

    trials = [models.native_time("rankrun", model, ranks, EVERY_WORD), models.peers_time(["load_file"], model, ranks)]
    figures = race([after_eviction(trial) for trial in trials], options.repeats(3))
    work = f"GPT-2 from a cold disk, read by {ranks} `cow` ranks"
    yield Row(work, figures.get("rankrun"), "`load_file`", figures.get("load_file"))


def run(options: Options) -> Iterator[Row]:
    ranks = options.size(4, smoke=2)
    with models.gpt2(options) as model:
        yield from more_bytes(options, model, ranks)
        yield from more_tensors(options, ranks)
        yield from more_ranks(options, model)
        yield from cold_disk(options, model, ranks)
