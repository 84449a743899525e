"""Barrier, allreduce and broadcast on two cores, beside Open MPI and Gloo; and a barrier's CPU time under load.

The programs check their results, and each figure that they print is already a median after a warm-up.
"""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean

from .. import commands, process
from ..commands import BIN, PROGRAMS, Command
from ..measure import Options, Trial, race
from ..results import MIB, Figure, Row, amount


def timings(contender: str, command: Command, sizes_bytes: Sequence[int]) -> Trial:
    def trial() -> list[tuple[str, float]]:
        lines = process.run([*command, *sizes_bytes]).lines
        return [(f"{contender} {call} {size}", float(time_us) / 1e6) for call, size, time_us in lines]

    return trial


def measure(ranks: int, sizes_bytes: Sequence[int], repeats: int) -> dict[str, Figure]:
    ours, mpi = commands.rankrun(ranks), commands.open_mpi(ranks)
    if ranks == 2:
        ours = [*ours, "--bind", "cores"]
        mpi = [*mpi, "--bind-to", "core"]
    else:
        ours = commands.on_two_cores(ours)
        mpi = commands.on_two_cores([*mpi, "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"])
    trials = [
        timings("rankrun", [*ours, BIN / "collectives"], sizes_bytes),
        timings("Open MPI", [*mpi, BIN / "collectives_mpi"], sizes_bytes),
    ]
    gloo = [*commands.rankrun(ranks), "--start-method", "forkserver", "--preload", "torch"]
    gloo_trial = timings("Gloo", commands.on_two_cores([*gloo, PROGRAMS / "collectives_gloo.py"]), sizes_bytes)
    return race(trials, repeats) | race([gloo_trial], repeats=0)


def mean(figures: Mapping[str, Figure], contender: str, calls: Sequence[str]) -> Figure | None:
    """The geometric mean over those calls."""
    found = [figures[name] for call in calls if (name := f"{contender} {call}") in figures]
    return Figure(geometric_mean(figure.median for figure in found)) if len(found) == len(calls) else None


def rows(ranks: int, sizes_bytes: Sequence[int], figures: Mapping[str, Figure]) -> Iterator[Row]:
    place = "2 ranks" if ranks == 2 else f"{ranks} ranks on 2 cores"
    works = {"barrier": ["barrier 0"]} | {f"allreduce of {amount(n, 'B')}": [f"allreduce {n}"] for n in sizes_bytes}
    works["broadcast, the mean of those sizes"] = [f"broadcast {size}" for size in sizes_bytes]
    for work, calls in works.items():
        for peer in ["Open MPI"] if "broadcast" in work else ["Open MPI", "Gloo"]:
            yield Row(f"{work}, {place}", mean(figures, "rankrun", calls), peer, mean(figures, peer, calls))


def barrier_cpu(ranks: int, repeats: int) -> Row:
    """A rank that waits awake takes the CPU from those that it waits for, most of all when others want it too."""
    command = commands.on_two_cores([*commands.rankrun(ranks), "--start-method", "fork", BIN / "collectives", "cpu"])

    def trial() -> list[tuple[str, float]]:
        return [(contender, float(time_us) / 1e6) for contender, time_us in process.run(command).lines]

    busy_command = commands.on_two_cores(["sh", "-c", "while :; do :; done"])
    with subprocess.Popen([str(word) for word in busy_command]) as busy:
        try:
            figures = race([trial], repeats)
        finally:
            busy.kill()
    work = f"CPU time of a barrier, {ranks} ranks on 2 cores beside a busy process"
    return Row(work, figures.get("rankrun"), "pthread barrier", figures.get("pthread"))


def run(options: Options) -> Iterator[Row]:
    sizes_bytes = options.size([8, 4096, MIB, 64 * MIB], smoke=[4096])
    for ranks in (2, options.size(4, smoke=3)):
        yield from rows(ranks, sizes_bytes, measure(ranks, sizes_bytes, options.repeats(5)))
    yield barrier_cpu(options.size(16, smoke=3), options.repeats(5))
