"""Runs the chosen sections, and writes the results."""

import sys
import time

from . import process
from .arguments import DEFAULT_SECTIONS, parse
from .measure import Options, Section
from .results import TABLE_HEAD, Results, by_work, describe_machine, markdown
from .sections import collectives, ddp, growth, inspect, keep, load_once, loader, model, send, start, testing, upload

SECTIONS: dict[str, Section] = {
    "start": start.run,
    "send": send.run,
    "loader": loader.run,
    "ddp": ddp.run_to_exit,
    "restart": ddp.run_restarts,
    "model": model.run,
    "load_once": load_once.run,
    "collectives": collectives.run,
    "inspect": inspect.run,
    "keep": keep.run,
    "pytest": testing.run,
    "upload": upload.run,
    "growth": growth.run,
}


def main() -> int:
    arguments = parse()
    process.exit_on_signals()
    options = Options(arguments.repeats, arguments.smoke)
    names = arguments.sections or ([] if arguments.merge else DEFAULT_SECTIONS)
    results = Results()
    for path in arguments.merge:
        try:
            results.merge(path)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            print(f"Cannot merge {path} ({error!r}); give a file that --json wrote", file=sys.stderr)
            return 2
    if names:
        results.add_machine(describe_machine())

    print(*results.machines, "", TABLE_HEAD, sep="\n", flush=True)
    for name in SECTIONS:
        if name in names:
            start_s = time.monotonic()
            results.sections[name] = list(SECTIONS[name](options))
            print(f"{name} took {time.monotonic() - start_s:.0f} s", file=sys.stderr)
        for group in by_work(results.sections.get(name, [])):
            print(markdown(group), flush=True)
        if arguments.json:
            results.save(arguments.json)

    rows = [row for name in SECTIONS for row in results.sections.get(name, [])]
    if arguments.plot:
        from .plot import draw  # matplotlib is slow to import

        draw([group[0] for group in by_work(rows)], results.machines, arguments.plot)
    return int(any(row.has_failed() for row in rows))


sys.exit(main())
