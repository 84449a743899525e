"""Starting and reaping native ranks, and the launcher's own memory."""

from collections.abc import Callable, Iterator

from .. import commands, process
from ..commands import BIN, Command
from ..measure import Options, Trial, race, rehearsed, require
from ..results import MIB, Row, Target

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
    """Over all the job's processes but the ranks. RSS counts a page once for each that maps it; PSS shares it out."""

    def trial() -> list[tuple[str, float]]:
        with process.held([*LAUNCHERS[launcher](ranks), BIN / "greet"], ranks) as (lines, pids):
            check(lines, ranks)
            pids -= {int(pid) for _, pid in lines}
            return [(f"{launcher} {field}", process.memory_bytes(pids, field)) for field in ("Pss", "Rss")]

    return trial


def run(options: Options) -> Iterator[Row]:
    # With 64 ranks that never call MPI, Open MPI 4.1's launcher often fails to exit.
    races = [(4, 1.7, PEERS), (64, 1.15, ["hydra", "torchrun"])]
    for ranks, speedup, peers in options.size(races, smoke=[(2, 1.7, PEERS)]):
        trials = {launcher: start_time(launcher, ranks) for launcher in ["rankrun", *peers]}
        slow = trials.pop("torchrun")
        figures = race([*map(rehearsed, trials.values()), slow], options.repeats(30), slow=[slow])
        for peer in peers:
            target = Target("faster", speedup) if peer == "hydra" else None
            yield Row(f"start and reap {ranks} native ranks", figures.get("rankrun"), peer, figures.get(peer), target)

    ranks = options.size(4, smoke=2)
    figures = race([launcher_memory(launcher, ranks) for launcher in LAUNCHERS], repeats=0)
    for field, peers, target in [("Pss", PEERS, Target("under", 4 * MIB)), ("Rss", ["hydra"], None)]:
        for peer in peers:
            ours, theirs = figures.get(f"rankrun {field}"), figures.get(f"{peer} {field}")
            yield Row(f"launcher's memory ({field.upper()}), {ranks} ranks", ours, peer, theirs, target, "B")
