"""The forkserver start method: preloads modules, forks into the ranks, and runs the program in each as Python would.

The launcher calls main() from "python -c", with: [--quiet] --preload LIST (--script PATH | --module NAME) -- ARG...
"""

import builtins
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from _rankrun_startup.import_hook import before_import
from rankrun import _preload, _seeds
from rankrun._environment import set_variables
from rankrun._errors import Error
from rankrun._forking import fork_ranks
from rankrun._scan import Step, scan_module, scan_script
from rankrun._workarounds import cpython, startup


def main() -> None:
    is_quiet = sys.argv[1] == "--quiet"
    _, preload_list, kind, program, _, *arguments = sys.argv[1 + is_quiet :]
    say = (lambda _: None) if is_quiet else _say
    is_script = kind == "--script"
    run_module = cpython.module_runner()  # before the program's folder can shadow the standard library
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)) if is_script else os.getcwd())
    command = [*sys.orig_argv[: sys.orig_argv.index("-c")], *([] if is_script else ["-m"]), program]
    sys.argv[:] = [program if is_script else "-m", *arguments]
    folder = os.getcwd()

    # The program gets a real __main__, which lives until the interpreter exits: process groups hang if its globals
    # are freed sooner. It must exist before multiprocessing is imported, which keeps a reference to it.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, **({"__annotations__": {}} if sys.version_info < (3, 14) else {}))

    names = [name.strip() for name in preload_list.split(",") if name.strip()]
    try:
        conflict = _preload_and_fork(names, scan_script(program) if is_script else scan_module(program), say)
    except Error as error:
        sys.exit(f"rankrun: {error}")

    sys.argv[1:] = [argument.replace("${local_rank}", os.environ["LOCAL_RANK"]) for argument in arguments]
    sys.orig_argv[:] = [*command, *sys.argv[1:]]
    if conflict:
        say(f"rank {os.environ['RANK']} starts afresh, without what was preloaded, since {conflict}")
        os.chdir(folder)
        os.execv(sys.executable, sys.orig_argv)
    try:
        if is_script:
            _run_script(os.path.join(folder, program), module)
        else:
            run_module(program)
    except SystemExit:
        raise
    except BaseException as error:
        _hide_own_frames(error.__traceback__)
        raise


def _preload_and_fork(names: list[str], steps: list[Step], say: Callable[[str], None]) -> str | None:
    """Returns in each rank: None if it can run the program, or why it must start a new interpreter instead."""
    chosen = _preload.choose(names, steps)
    _seeds.watch()
    variables, failed = _preload.import_all(chosen)
    if omissions := _preload.explain_omissions(chosen):
        say(omissions)
    threads = [thread.name for thread in threading.enumerate() if thread is not threading.current_thread()]
    reseed = _seeds.find_unseeded()

    fork_ranks()

    if failed:
        return f"importing {failed[0]} failed"
    if threads:
        return f'a preloaded module started the thread "{threads[0]}", which no fork can copy'
    if conflict := variables.find_conflict():
        return conflict
    set_variables(variables.writes)
    reseed()
    if "auto" in names and not omissions and "torch" not in sys.modules and os.environ["LOCAL_RANK"] == "0":
        missed = "auto did not see that the program imports torch; to start sooner, add --preload torch,"
        before_import(startup.TORCH_EXTENSION, lambda: say(missed + startup.TORCH_COMPILER))
    return None


def _say(message: str) -> None:
    print(f"rankrun: {message}", file=sys.stderr)


def _run_script(path: str, module: ModuleType) -> None:
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        print(f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        sys.exit(2)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _hide_own_frames(traceback: TracebackType | None) -> None:
    """Makes the printed traceback start at the program's first frame. The interpreter still handles the exception."""
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook = sys.excepthook

    def print_exception(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = print_exception
