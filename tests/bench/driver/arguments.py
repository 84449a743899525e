"""The command line. It needs only the standard library, so run.sh can check it before anything is built."""

import argparse
from pathlib import Path

SECTION_NAMES = [
    "start",
    "send",
    "loader",
    "ddp",
    "restart",
    "model",
    "load_once",
    "collectives",
    "inspect",
    "keep",
    "pytest",
    "upload",
    "growth",
]
_ONLY_WHEN_NAMED = ["upload", "growth"]
DEFAULT_SECTIONS = [name for name in SECTION_NAMES if name not in _ONLY_WHEN_NAMED]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run.sh",
        description="Runs rankrun beside its peers and prints a table. Run it on an idle machine.",
        epilog="The exit status is 1 if a run failed or gave a wrong result.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    sections = f"{', '.join(SECTION_NAMES)}; by default all but {' and '.join(_ONLY_WHEN_NAMED)}"
    add("sections", nargs="*", metavar="SECTION", help=sections)
    add("--repeats", type=int, metavar="N", help="rounds after the warm-up; each section has its own default")
    add("--smoke", action="store_true", help="the smallest work, once: shows that it runs, and measures nothing")
    add("--merge", nargs="+", type=Path, default=[], metavar="JSON", help="starts from those results, and runs only "
        "the sections named; a later result for a section replaces an earlier one")  # fmt: skip
    add("--json", type=Path, metavar="FILE", help="writes the results there, after each section")
    add("--plot", type=Path, metavar="FILE", help="draws the results there, as SVG")
    add("--no-build", action="store_true", help="uses what the last run installed and built")
    arguments = parser.parse_args()
    for name in arguments.sections:
        if name not in SECTION_NAMES:
            parser.error(f"there is no section {name!r}; choose from {', '.join(SECTION_NAMES)}")
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    for path in arguments.merge:
        if not path.is_file():
            parser.error(f"there is no file {str(path)!r} to merge; name sections before --merge")
    for path in filter(None, [arguments.json, arguments.plot]):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"cannot write {str(path)!r}; name a file in a folder that exists")
    if arguments.plot and arguments.plot.suffix != ".svg":
        parser.error("the plot is SVG; end its name with .svg")
    return arguments


if __name__ == "__main__":
    parse()
