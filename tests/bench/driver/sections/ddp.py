"""An unmodified DDP script under the fork server and under torchrun: from start to exit, and back from a crash."""

from collections.abc import Iterator, Mapping

from .. import commands, process
from ..commands import PROGRAMS, TORCHRUN_FORK, Command
from ..measure import Options, Trial, race, require
from ..results import Figure, Row

PEERS = ["torchrun", "torchrun, forking"]
LAUNCHERS = ["rankrun", *PEERS]
STEP_COUNT = 10


def launch(launcher: str, ranks: int, restarts: int = 0) -> Command:
    if launcher == "rankrun":
        return [*commands.rankrun(ranks), "--start-method", "forkserver", "--max-restarts", restarts]
    return [*commands.torchrun(ranks, restarts), *(TORCHRUN_FORK if launcher == "torchrun, forking" else [])]


def time_to_exit(launcher: str, ranks: int) -> Trial:
    def trial() -> list[tuple[str, float]]:
        run = process.run([*launch(launcher, ranks), PROGRAMS / "ddp.py"])
        weight = -STEP_COUNT * (ranks + 1) / 2
        expected = [[str(rank), str(weight)] for rank in range(ranks)]
        require(sorted(run.lines) == sorted(expected), f"{launcher} trained wrong weights: {run.lines}")
        return [(launcher, run.duration_s)]

    return trial


def restart_times(launcher: str, ranks: int, crashes: int, program: Command) -> Trial:
    """From each crash until every rank has done a step again. One job has them all, as torchrun is slow to start."""

    def trial() -> list[tuple[str, float]]:
        lines = process.run([*launch(launcher, ranks, crashes), *program]).lines
        samples = []
        for attempt in range(crashes):
            crashed_s = [float(line[2]) for line in lines if line[:2] == ["crash", str(attempt)]]
            running_s = [float(line[2]) for line in lines if line[:2] == ["running", str(attempt + 1)]]
            require((len(crashed_s), len(running_s)) == (1, ranks), f"under {launcher}, not every rank came back")
            samples.append((launcher, max(running_s) - crashed_s[0]))
        return samples

    return trial


def rows(work: str, figures: Mapping[str, Figure]) -> Iterator[Row]:
    for peer in PEERS:
        yield Row(work, figures.get("rankrun"), peer, figures.get(peer))


def run_to_exit(options: Options) -> Iterator[Row]:
    ranks = options.size(8, smoke=2)
    trials = {launcher: time_to_exit(launcher, ranks) for launcher in LAUNCHERS}
    figures = race(list(trials.values()), options.repeats(3), slow=[trials[peer] for peer in PEERS])
    return rows(f"DDP script, {ranks} ranks, start to exit", figures)


def run_restarts(options: Options) -> Iterator[Row]:
    ranks = options.size(4, smoke=2)
    crashes, program = 1 + options.repeats(3), PROGRAMS / "ddp_crash.py"
    figures = race([restart_times(launcher, ranks, crashes, [program]) for launcher in LAUNCHERS], repeats=0)
    return rows(f"crash to {ranks} DDP ranks running again", figures)
