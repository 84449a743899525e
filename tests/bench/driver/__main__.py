"""The command line: chooses the sections, runs them, and writes the results."""

import argparse
import sys
import time
from pathlib import Path

from .measure import Options, Section
from .results import TABLE_HEAD, Results, describe_machine
from .sections import collectives, ddp, growth, model, send, start

SECTIONS: dict[str, Section] = {
    "start": start.run,
    "send": send.run,
    "ddp": ddp.run_to_exit,
    "restart": ddp.run_restarts,
    "model": model.run,
    "collectives": collectives.run,
    "growth": growth.run,
}
DEFAULT_SECTIONS = [name for name in SECTIONS if name != "growth"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run.sh",
        description="Runs rankrun beside its peers and prints a table. Run it on an idle machine.",
        epilog="The exit status is 1 if a run failed or gave a wrong result. A missed target does not change it.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all but growth")
    add("--repeats", type=int, metavar="N", help="rounds after the warm-up; each section has its own default")
    add("--smoke", action="store_true", help="the smallest work, once: shows that it runs, and measures nothing")
    add("--merge", nargs="+", type=Path, default=[], metavar="JSON", help="starts from those results, and runs only "
        "the sections named; a later result for a section replaces an earlier one")  # fmt: skip
    add("--json", type=Path, metavar="FILE", help="writes the results there, after each section")
    add("--plot", type=Path, metavar="FILE", help="draws the results there, as SVG")
    add("--no-build", action="store_true", help="uses what the last run installed and built")
    arguments = parser.parse_args()
    for name in arguments.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section {name!r}; choose from {', '.join(SECTIONS)}")
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    options = Options(arguments.repeats, arguments.smoke)
    names = arguments.sections or ([] if arguments.merge else DEFAULT_SECTIONS)
    results = Results()
    for path in arguments.merge:
        results.merge(path)
    if names:
        results.add_machine(describe_machine())

    print(*results.machines, "", TABLE_HEAD, sep="\n", flush=True)
    for name in SECTIONS:
        if name in names:
            start_s = time.monotonic()
            results.sections[name] = list(SECTIONS[name](options))
            print(f"{name} took {time.monotonic() - start_s:.0f} s", file=sys.stderr)
        for row in results.sections.get(name, []):
            print(row.markdown(), flush=True)
        if arguments.json:
            results.save(arguments.json)

    rows = [row for name in SECTIONS for row in results.sections.get(name, [])]
    if arguments.plot:
        from .plot import draw  # matplotlib is slow to import

        draw(rows, results.machines, arguments.plot)
    return int(any(row.has_failed() for row in rows))


sys.exit(main())
