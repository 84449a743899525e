"""Asking a job for its status and its stacks, and what being ready for that costs a healthy one."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import commands, process
from ..commands import BIN, PROGRAMS, WORK, Command
from ..measure import Options, Trial, race, rehearsed, require
from ..results import Figure, Row

STEPS = """
import time
start = time.monotonic()
for step in range(20000):
    print(sum(range(1000)))
print(time.monotonic() - start)
"""
WITHOUT_HOOKS: Command = ["env", "-u", "RANKRUN_EXCEPTION_LOG"]


def ask(flag: str, launcher: int, ranks: int) -> Trial:
    def trial() -> list[tuple[str, float]]:
        run = process.run([commands.rankrun(1)[0], flag, launcher])
        if flag == "--stacks":
            require(run.lines[0][-1] == f"0-{ranks - 1}:" and run.lines[-1][-1] == "descend", "a stack is missing")
        else:
            require(len(run.lines) == ranks + 2, "a row is missing")
        return [(flag, run.duration_s)]

    return trial


def time_requests(ranks: int, repeats: int) -> dict[str, Figure]:
    with process.held([*commands.rankrun(ranks), PROGRAMS / "deep_stack.py"], ranks) as (lines, _):
        launcher = int(Path(f"/proc/{lines[0][1]}/stat").read_text().rpartition(")")[2].split()[1])
        return race([ask(flag, launcher, ranks) for flag in ("--stacks", "--status")], repeats)


def whole_run(name: str, command: Command) -> Trial:
    return rehearsed(lambda: [(name, process.run(command).duration_s)])


def steps(name: str, command: Command) -> Trial:
    return lambda: [(name, float(process.run([*command, sys.executable, "-u", "-c", STEPS]).lines[-1][0]))]


def heartbeat() -> list[tuple[str, float]]:
    (figures,) = process.run([*commands.rankrun(1), BIN / "heartbeat"]).lines
    return list(zip(("heartbeat", "clock"), map(float, figures), strict=True))


def time_other_pythons(repeats: int) -> dict[str, Figure]:
    """The peer is this environment's twin, with no rankrun.pth."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        twin = shutil.copytree(sys.prefix, f"{folder}/env", symlinks=True, ignore=shutil.ignore_patterns("rankrun.pth"))
        pythons = {"installed": sys.executable, "absent": f"{twin}/bin/python"}
        return race([whole_run(name, [python, "-c", "pass"]) for name, python in pythons.items()], repeats)


def run(options: Options) -> Iterator[Row]:
    ranks, repeats = options.size(64, smoke=3), options.repeats(30)
    many, few = time_requests(ranks, repeats), time_requests(2, repeats)
    for flag in ("--stacks", "--status"):
        yield Row(f"`{flag}` of {ranks} Python ranks", many.get(flag), "rankrun, 2 ranks", few.get(flag))

    job, nothing = commands.rankrun(2), [sys.executable, "-c", "pass"]
    trials = [whole_run("start", [*job, "env", *nothing]), whole_run("bare start", [*job, *WITHOUT_HOOKS, *nothing])]
    trials += [steps("steps", [*commands.rankrun(1), "--stall-timeout=10s", "env"])]
    trials += [steps("bare steps", [*commands.rankrun(1), *WITHOUT_HOOKS]), heartbeat]
    figures = race(trials, repeats)
    for work, name in [
        ("2 empty Python ranks, start to exit", "start"),
        ("20,000 steps that print, under `stall_timeout`", "steps"),
    ]:
        yield Row(work, figures.get(name), "rankrun, without its hooks", figures.get(f"bare {name}"))
    yield Row(
        "a heartbeat from C",
        figures.get("heartbeat"),
        "rankrun's clock, read once",
        figures.get("clock"),
    )
    figures = time_other_pythons(repeats)
    yield Row(
        "an empty Python that is no rank",
        figures.get("installed"),
        "rankrun, not installed",
        figures.get("absent"),
    )
