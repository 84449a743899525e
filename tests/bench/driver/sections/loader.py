"""A DataLoader with two workers, beside torch's own under its faster sharing strategy."""

import sys
from collections.abc import Iterator

from .. import process
from ..commands import PROGRAMS, Command
from ..measure import Options, best, race
from ..results import TIMES, Row


def compare(options: Options, work: str, size: str, batch_count: int) -> Row:
    def trial() -> list[tuple[str, float]]:
        program: Command = [PROGRAMS / "loader.py", 1 + options.repeats(5), size, options.size(batch_count, smoke=2)]
        return [(way, float(seconds)) for way, seconds in process.run([sys.executable, *program]).lines]

    figures = race([trial], repeats=0)  # the program takes the turns itself
    return Row(work, figures.get("rankrun"), "torch's own", best(figures, ["file_descriptor", "file_system"]))


def run(options: Options) -> Iterator[Row]:
    pictures = f" {TIMES} ".join(["64", "3", "224", "224"])
    yield compare(options, "a `DataLoader` batch of 16 tensors of 2 KiB", "small", 1000)
    yield compare(options, f"a `DataLoader` batch of {pictures} floats", "large", 100)
