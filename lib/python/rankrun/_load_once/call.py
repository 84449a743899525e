"""The call itself: checks its arguments, and finds out whether this process is a rank."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from rankrun import _native
from rankrun._errors import InvalidError
from rankrun._job import Job, init
from rankrun._workarounds.cpython import is_inheriting

Result = TypeVar("Result")


def load_once(
    build: Callable[[], Result],
    name: str | None = None,
    policy: str | Iterable[str] | None = None,
    reuse: bool = False,
) -> Result:
    """Runs `build()` in local rank 0, and gives every rank its result, with the tensors and arrays held once.

    Every rank of the node calls it, in the same order. `build` must not depend on the rank or call a collective.
    `policy` is one `--policy` value or several, and a pattern may have `name` and a dot before it. With `reuse`, a
    restart gets the first result again. With no rankrun it returns `build()`, with its readonly parameters frozen.
    """
    # Imported late, to keep the packer out of the start-up of ranks that do not need it.
    from traceback import walk_stack

    from rankrun._load_once.freezing import freeze_by_rules
    from rankrun._load_once.sharing import Arguments, share
    from rankrun._packer.paths import is_module
    from rankrun._rules import parse_rules

    if not callable(build) or is_module(build):
        raise InvalidError(f"build is a {type(build).__name__}; pass a function that makes it: load_once(lambda: ...)")
    if name is not None and not (isinstance(name, str) and name and name.isprintable()):
        raise InvalidError(f'{name!r} cannot be a name; give a word such as "teacher", or None')
    rules = parse_rules(policy)
    if not (job := _own_job()):
        result = build()
        freeze_by_rules(result, name, rules)
        return result
    callers = [f"{frame.f_code.co_filename}:{line}" for frame, line in walk_stack(sys._getframe(1))]
    return cast(Result, share(job, build, Arguments(name, rules, bool(reuse)), callers))


def _own_job() -> Job | None:
    try:
        return init() if _native.has_launcher() else None
    except InvalidError:
        if is_inheriting():  # a rank's child, such as a data loader's worker, runs the script's top level again
            warnings.warn(
                "a rank's worker is calling load_once as it imports the script, and so builds a copy of its own; make "
                'the call under if __name__ == "__main__", or start the workers by "fork"',
                stacklevel=3,  # the caller of load_once()
            )
            return None
        raise
