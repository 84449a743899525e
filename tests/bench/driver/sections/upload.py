"""A simulated upload: the GPUs are those of the stand-in for CUDA, with a slow link and slow contexts."""

import sys
import tempfile
from collections.abc import Iterator

from .. import commands, models, process
from ..commands import PROGRAMS, ROOT, WORK, Command
from ..measure import Options, Trial, race
from ..results import MIB, Row

MACHINE = [
    f"RANKRUN_CUDART={ROOT}/build/release/lib/libcuda_standin.so",
    f"LD_LIBRARY_PATH={ROOT}/build/release/lib/nvml_standin",
    *("STANDIN_LINK_MB_PER_S=100", "STANDIN_LATENCY_US=100", "STANDIN_CONTEXT_MS=300"),
]


def until_uploaded(name: str, command: Command) -> Trial:
    def trial() -> list[tuple[str, float]]:
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            run = process.run(["env", *MACHINE, f"STANDIN_DIR={folder}", *command])
        return [(name, max(float(end_s) for (end_s,) in run.lines) - run.start_s)]

    return trial


def run(options: Options) -> Iterator[Row]:
    size_mib, program = options.size(64, smoke=2), PROGRAMS / "upload.py"
    with models.written(models.numbered(size_mib, MIB // 4)) as model:
        flags: Command = ["--device", "cuda", "--model", model.path, program]
        commands_by_name: dict[str, Command] = {
            "three": [*commands.rankrun(3), *flags],
            "one": [*commands.rankrun(1), *flags],
            "in turn": [sys.executable, program, model.path, 3],
        }
        figures = race([until_uploaded(*each) for each in commands_by_name.items()], options.repeats(5))
    for peer, name in [("a read, then one GPU after another", "in turn"), ("rankrun, 1 GPU", "one")]:
        yield Row(f"simulated: {size_mib} MiB to 3 GPUs", figures.get("three"), peer, figures.get(name))
