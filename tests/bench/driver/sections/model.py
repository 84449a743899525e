"""GPT-2, from the page cache to the ranks.

With the load included, rankrun's ranks are native and its own start-up is on the clock. The peers' ranks are Python's,
and their start-up is not.
"""

from collections.abc import Iterator

from .. import models
from ..measure import Options, race, rehearsed
from ..models import EVERY_PAGE, EVERY_WORD, Model
from ..results import Row

PEERS = {"share": "`mp.spawn`'s sharing", "clone": "`mp.spawn` and clone", "load_file": "`load_file`"}


def beside_peers(options: Options, model: Model) -> Iterator[Row]:
    ranks = options.size(4, smoke=2)
    trials = [
        rehearsed(models.native_time("cow ranks", model, ranks, EVERY_WORD)),
        rehearsed(models.native_time("clone ranks", model, ranks, EVERY_WORD, policy="clone")),
        models.python_time("Python ranks", model, ranks),
        rehearsed(
            models.peers_time(list(PEERS), model, ranks),
            twice=models.peers_time(sorted([*PEERS, *PEERS]), model, ranks),
        ),
    ]
    figures = race(trials, options.repeats(5))
    for work, ours, peer in [
        ("`cow` ranks, load included", "cow ranks", "share"),
        ("`cow` ranks, load included", "cow ranks", "load_file"),
        ("`cow` Python ranks, after their imports", "Python ranks", "load_file"),
        ("`clone` ranks, load included", "clone ranks", "clone"),
    ]:
        yield Row(f"GPT-2 read by {ranks} {work}", figures.get(ours), PEERS[peer], figures.get(peer))


def beside_one_rank(options: Options, model: Model) -> Iterator[Row]:
    ranks = options.size(16, smoke=2)
    work, counts = f"GPT-2 to {ranks} `cow` ranks that touch each page", {"many": ranks, "one": 1}
    times = race([models.native_time(name, model, n, EVERY_PAGE) for name, n in counts.items()], options.repeats(7))
    yield Row(work, times.get("many"), "rankrun, 1 rank", times.get("one"))
    sizes = race([models.native_memory(name, model, n) for name, n in counts.items()], repeats=0)
    yield Row(f"{work}: memory", sizes.get("many"), "rankrun, 1 rank", sizes.get("one"), "B")


def run(options: Options) -> Iterator[Row]:
    with models.gpt2(options) as model:
        yield from beside_peers(options, model)
        yield from beside_one_rank(options, model)
