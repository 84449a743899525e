"""Sending tensors between two Python ranks, beside torch.multiprocessing.Queue under its faster sharing strategy."""

from collections.abc import Iterator

from .. import commands, process
from ..commands import PROGRAMS, Command
from ..measure import Options, best, race
from ..results import MIB, Row, Target, amount


def run(options: Options) -> Iterator[Row]:
    large_bytes = options.size(64 * MIB, smoke=MIB)

    def trial() -> list[tuple[str, float]]:
        program: Command = [PROGRAMS / "send.py", 1 + options.repeats(25), large_bytes]
        lines = process.run([*commands.rankrun(2), "--start-method", "fork", *program]).lines
        return [(f"{way} {work}", float(seconds)) for way, work, seconds in lines]

    figures = race([trial], repeats=0)  # the program takes the turns itself

    def beside_queue(work: str, key: str, target: Target | None = None) -> Row:
        queue = best(figures, [f"file_descriptor {key}", f"file_system {key}"])
        return Row(work, figures.get(f"rankrun {key}"), "`mp.Queue`", queue, target)

    large = amount(large_bytes, "B")
    yield beside_queue("send and read 100 tensors of 4 KiB", "many", Target("faster", 10))
    yield beside_queue(f"send and read one tensor of {large}", "large", Target("faster", 2))
    yield beside_queue(f"send {large} as `shared`, untouched", "shared-large")
    for policy in ("readonly", "shared"):
        ours, small = figures.get(f"rankrun {policy}-large"), figures.get(f"rankrun {policy}-small")
        yield Row(f"send {large} as `{policy}`, untouched", ours, "rankrun, 4 KiB", small, Target("within", 2))
