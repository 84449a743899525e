"""Keeping a state and restoring it, beside torch's checkpoints; and the way back from a crash with that state."""

import tempfile
from collections.abc import Iterator

from .. import commands, process
from ..commands import PROGRAMS, WORK
from ..measure import Options, race
from ..results import Row
from .ddp import restart_times

FORKING = "torchrun, forking"


def run(options: Options) -> Iterator[Row]:
    size_mib, rounds = options.size(480, smoke=12), 1 + options.repeats(5)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        calls = [*commands.rankrun(1), PROGRAMS / "keep.py", folder, size_mib, rounds]
        figures = race([lambda: [(name, float(figure)) for name, figure in process.run(calls).lines]], repeats=0)
        ours = restart_times("rankrun", 2, rounds, [PROGRAMS / "resume.py", size_mib])
        theirs = restart_times(FORKING, 2, rounds, [PROGRAMS / "resume.py", size_mib, f"{folder}/resume.pt"])
        figures |= race([ours, theirs], repeats=0)

    for work, name, peer, peer_name in [
        (f"`keep` of {size_mib} MiB blocks for", "keep", "a bare copy", "copy"),
        (f"`keep` of {size_mib} MiB blocks for", "keep", "`torch.save`", "torch.save"),
        (f"`keep` of {size_mib} MiB blocks for", "keep", "`async_save`", "async_save"),
        ("`restore`", "restore", "`torch.load`", "torch.load"),
        ("`restore`, and a copy into the model", "restore+copy", "`torch.load(mmap=True)`", "mmap+copy"),
        ("kill to the next finished step, 2 DDP ranks", "rankrun", FORKING, FORKING),
    ]:
        yield Row(work, figures.get(name), peer, figures.get(peer_name))
    yield Row(
        "memory for what is kept",
        figures.get("held"),
        "rankrun's input",
        figures.get("state"),
        "B",
    )
