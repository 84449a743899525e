"""Chooses and imports the modules that a fork server loads once for all its ranks."""

import importlib
import os
import re
import sys
from typing import NamedTuple

from rankrun._environment import READ_BY_LIBRARIES, VariableUse
from rankrun._errors import InvalidError
from rankrun._scan import Import, Step, Write
from rankrun._workarounds.startup import CUDA_CHECK_VARIABLE, TORCH_COMPILER

_READ_BY_COMPILER = re.compile(r"TORCH(?!ELASTIC|_NCCL|_DISTRIBUTED|.*ALLOC_CONF)|TRITON|INDUCTOR|^SYMPY_")
_AUTOMATIC = {"numpy": ["numpy"], "torch": ["torch", TORCH_COMPILER]}


class Preload(NamedTuple):
    module: str
    is_named: bool  # by the user, and not by "auto"
    obstacle: Write | None  # a change to the environment that must come first, so each rank imports the module itself


def choose(names: list[str], steps: list[Step]) -> list[Preload]:
    """Expands the --preload list into modules, in the order in which the scanned program imports them."""
    packages = [_package_of(step.module) for step in steps if isinstance(step, Import)]
    named = [name for name in names if name not in ("auto", "none")]
    automatic = [module for package in _AUTOMATIC if package in packages for module in _AUTOMATIC[package]]
    modules = list(dict.fromkeys(named + automatic if "auto" in names else named))
    modules.sort(key=lambda module: (*packages, _package_of(module)).index(_package_of(module)))

    chosen: list[Preload] = []
    for module in modules:
        loaded = {module, *(each.module for each in chosen if not each.obstacle)}
        unseen = [step for step in steps if isinstance(step, Import) or loaded.isdisjoint(step.on_import_of)]
        # A module that the program is not seen to import may well import torch.
        subject = module if _package_of(module) in packages else "torch" if "torch" in packages else None
        chosen.append(Preload(module, module in named, _find_obstacle(subject, unseen) if subject else None))
    return chosen


def _find_obstacle(module: str, steps: list[Step]) -> Write | None:
    """The first write to the environment that may come before the import of `module`, and may affect it.

    Until the program first mentions the module's package, every write counts. From there until the import is certain
    to have happened, only writes to variables that such libraries are known to read.
    """
    if module == TORCH_COMPILER and (obstacle := _find_obstacle("torch", steps)):
        return obstacle
    likely = _READ_BY_COMPILER if module == TORCH_COMPILER else READ_BY_LIBRARIES
    is_package_named = False
    for step in steps:
        if isinstance(step, Write):
            if not is_package_named or not step.variable or likely.search(step.variable):
                return step
        elif step.is_certain and f"{step.module}.".startswith(f"{module}."):
            break
        elif _package_of(step.module) == _package_of(module):
            is_package_named = True
    return None


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def import_all(chosen: list[Preload]) -> tuple[VariableUse, list[str]]:
    """Returns how the modules used the environment, which is restored, and which of those from "auto" failed."""
    use = VariableUse()
    os.environ.setdefault(CUDA_CHECK_VARIABLE, "1")  # some modules call torch.cuda.is_available() as they load
    with use.watching():
        failed = [module for module, is_named, obstacle in chosen if not obstacle and not _import(module, is_named)]
    if CUDA_CHECK_VARIABLE not in use.at_start:
        os.environ.pop(CUDA_CHECK_VARIABLE, None)
    return use, failed


def _import(module: str, is_named: bool) -> bool:
    """False if the import failed part-way, after which the program's own import would fail with a misleading error."""
    try:
        importlib.import_module(module)
    except Exception as error:
        if not is_named:
            return isinstance(error, ModuleNotFoundError) and error.name in (module, _package_of(module))
        if isinstance(error, ImportError):
            raise InvalidError(f'cannot preload "{module}": {error}; install it, or take it out of preload') from None
        raise
    return True


def explain_omissions(chosen: list[Preload]) -> str | None:
    """A message on the modules that were not preloaded. Call it after import_all(): one module may import another."""
    omitted = [each for each in chosen if each.module not in sys.modules]
    if not (obstacle := next((each.obstacle for each in omitted if each.obstacle), None)):
        return None
    modules = ", ".join(each.module for each in omitted if each.obstacle)
    fix = f"give {obstacle.variable} that value before the launch" if obstacle.variable else "move that down if you can"
    return (
        f"cannot preload {modules}, since {obstacle.place} may change the environment first, so each rank will do the "
        f"import; to start sooner, {fix}"
    )
