"""Starting and reaping native ranks, and the launcher's own memory."""

from collections.abc import Callable, Iterator

from .. import commands, process
from ..commands import BIN, Command
from ..measure import Options, Trial, race, rehearsed, require
from ..results import Row

LAUNCHERS: dict[str, Callable[[int], Command]] = {
    "rankrun": commands.rankrun,
    "hydra": commands.hydra,
    "Open MPI": lambda ranks: [*commands.open_mpi(ranks), "--bind-to", "none"],
    "torchrun": lambda ranks: [*commands.torchrun(ranks), "--no-python"],
}
PEERS = [name for name in LAUNCHERS if name != "rankrun"]


def check(lines: list[list[str]], ranks: int) -> None:
    require(sorted(line[0] for line in lines) == sorted(map(str, range(ranks))), "not every rank ran once")


def start_time(launcher: str, ranks: int) -> Trial:
    def trial() -> list[tuple[str, float]]:
        run = process.run([*LAUNCHERS[launcher](ranks), BIN / "greet"])
        check(run.lines, ranks)
        return [(launcher, run.duration_s)]

    return trial


def launcher_memory(launcher: str, ranks: int) -> Trial:
    """The PSS of all the job's processes but the ranks."""

    def trial() -> list[tuple[str, float]]:
        with process.held([*LAUNCHERS[launcher](ranks), BIN / "greet"], ranks) as (lines, pids):
            check(lines, ranks)
            pids -= {int(pid) for _, pid in lines}
            return [(launcher, process.memory_bytes(pids, "Pss"))]

    return trial


def run(options: Options) -> Iterator[Row]:
    # With 64 ranks that never call MPI, Open MPI 4.1's launcher often fails to exit.
    races = [(4, PEERS), (64, ["hydra", "torchrun"])]
    for ranks, peers in options.size(races, smoke=[(2, PEERS)]):
        trials = {launcher: start_time(launcher, ranks) for launcher in ["rankrun", *peers]}
        slow = trials.pop("torchrun")
        figures = race([*map(rehearsed, trials.values()), slow], options.repeats(30), slow=[slow])
        for peer in peers:
            yield Row(f"start and reap {ranks} native ranks", figures.get("rankrun"), peer, figures.get(peer))

    ranks = options.size(4, smoke=2)
    figures = race([launcher_memory(launcher, ranks) for launcher in LAUNCHERS], repeats=0)
    for peer in PEERS:
        yield Row(f"the launcher's memory, {ranks} ranks", figures.get("rankrun"), peer, figures.get(peer), "B")
