"""Sending tensors between two Python ranks, beside torch.multiprocessing.Queue under its faster sharing strategy."""

from collections.abc import Iterator

from .. import commands, process
from ..commands import PROGRAMS, Command
from ..measure import Options, best, race
from ..results import MIB, Row, amount


def run(options: Options) -> Iterator[Row]:
    large_bytes = options.size(64 * MIB, smoke=MIB)

    def trial() -> list[tuple[str, float]]:
        program: Command = [PROGRAMS / "send.py", 1 + options.repeats(25), large_bytes]
        lines = process.run([*commands.rankrun(2), "--start-method", "fork", *program]).lines
        return [(f"{way} {work}", float(seconds)) for way, work, seconds in lines]

    figures = race([trial], repeats=0)  # the program takes the turns itself

    def beside_queue(work: str, key: str) -> Row:
        queue = best(figures, [f"file_descriptor {key}", f"file_system {key}"])
        return Row(work, figures.get(f"rankrun {key}"), "`mp.Queue`", queue)

    large = amount(large_bytes, "B")
    yield beside_queue("send and read 100 tensors of 4 KiB", "many")
    yield beside_queue(f"send and read one tensor of {large}", "large")
    yield beside_queue(f"send {large} as `shared`, untouched", "shared-large")
    ours, small = figures.get("rankrun readonly-large"), figures.get("rankrun readonly-small")
    yield Row(f"send {large} as `readonly`, untouched", ours, "rankrun, 4 KiB", small)
