"""Keeping a state and restoring it, beside torch's checkpoints; and the way back from a crash with that state."""

import tempfile
from collections.abc import Iterator

from .. import commands, process
from ..commands import PROGRAMS, WORK
from ..measure import Options, race
from ..results import Row, Target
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

    for work, name, peer, peer_name, target in [
        (f"`keep` of {size_mib} MiB blocks for", "keep", "a copy into resident memory", "copy", Target("within", 1.5)),
        (f"`keep` of {size_mib} MiB blocks for", "keep", "`torch.save`", "torch.save", None),
        (f"`keep` of {size_mib} MiB blocks for", "keep", "`async_save`", "async_save", None),
        ("`restore`", "restore", "`torch.load`", "torch.load", Target("faster", 10)),
        ("`restore`, and a copy into the model", "restore+copy", "`torch.load(mmap=True)`", "mmap+copy", None),
        ("kill to the next finished step, 2 DDP ranks", "rankrun", FORKING, FORKING, None),
    ]:
        yield Row(work, figures.get(name), peer, figures.get(peer_name), target)
    yield Row(
        "the launcher holds",
        figures.get("held"),
        "rankrun's state itself",
        figures.get("state"),
        Target("within", 2.1),
        "B",
    )
