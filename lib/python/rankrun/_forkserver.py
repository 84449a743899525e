"""The template of the forkserver start method. It preloads and forks, and each rank runs the program as Python would.

The launcher calls main() from "python -c", with: --preload LIST (--script PATH | --module NAME) -- ARG...
"""

import builtins
import os
import runpy
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType, TracebackType

from rankrun._errors import Error
from rankrun._forking import fork_ranks
from rankrun._heap import frozen_afterwards
from rankrun._preload import preload, refresh_preloaded


def main() -> None:
    _, preload_list, kind, program, _, *arguments = sys.argv[1:]
    is_script = kind == "--script"
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)) if is_script else os.getcwd())
    interpreter = sys.orig_argv[: sys.orig_argv.index("-c")]
    sys.argv[:] = [program if is_script else "-m", *arguments]

    # The program gets a real __main__, which lives until the interpreter exits: process groups hang if its globals
    # go sooner. This comes before multiprocessing is imported, which keeps a reference to that module.
    module = sys.modules["__main__"] = ModuleType("__main__")

    try:
        names = [name.strip() for name in preload_list.split(",") if name.strip()]
        with frozen_afterwards():
            preload(names, _read_source(program if is_script else _find_module(program)))
        # Until now its globals held only strings, so the collector did not know of them, and they are not frozen.
        vars(module).update(__builtins__=builtins, __annotations__={})
        fork_ranks()
    except Error as error:
        sys.exit(f"rankrun: {error}")
    refresh_preloaded()

    sys.argv[1:] = [argument.replace("${local_rank}", os.environ["LOCAL_RANK"]) for argument in arguments]
    sys.orig_argv[:] = [*interpreter, *([] if is_script else ["-m"]), program, *sys.argv[1:]]
    try:
        if is_script:
            _run_script(program, module)
        else:
            runpy._run_module_as_main(program)  # type: ignore[attr-defined]
    except SystemExit:
        raise
    except BaseException as error:
        _hide_own_frames(error.__traceback__)
        raise


def _find_module(name: str) -> str:
    """The file that `python -m name` runs, or "". Unlike importlib's own search, this runs no package's code."""
    path, folders = "", None
    for part in [*name.split("."), "__main__"]:
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return ""
        path = spec.origin or ""
        if spec.submodule_search_locations is None:
            break
        folders = list(spec.submodule_search_locations)
    return path


def _read_source(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""  # each rank finds that out for itself


def _run_script(script: str, module: ModuleType) -> None:
    path = os.path.join(os.getcwd(), script)
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        print(f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        sys.exit(2)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _hide_own_frames(traceback: TracebackType | None) -> None:
    """Has the exception printed from the program's first frame. The interpreter still handles it in every other way."""
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook = sys.excepthook

    def print_exception(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = print_exception
