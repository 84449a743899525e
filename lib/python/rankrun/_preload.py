"""Chooses and imports the modules that a fork server loads once for all its ranks."""

import contextlib
import importlib
import os
import sys
from typing import NamedTuple

from rankrun._errors import InvalidError
from rankrun._scan import Import, Step, Write
from rankrun._variables import READ_BY_LIBRARIES, VariableUse

# torch._dynamo stands for the hundreds of modules that the first DistributedDataParallel or optimizer imports.
_AUTOMATIC = {"numpy": ["numpy"], "torch": ["torch", "torch._dynamo"]}
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


class Preload(NamedTuple):
    module: str
    is_named: bool  # by the user, and not by "auto"
    obstacle: Write | None  # a change to the environment that the module would miss, so that it is left to each rank


def choose(names: list[str], steps: list[Step]) -> list[Preload]:
    """What `names` stands for in the program with these steps, in the order in which that imports them."""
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
    """Any write counts until the package is first named. After that, until the import is certain, a likely one."""
    is_package_named = False
    for step in steps:
        if isinstance(step, Write):
            if not is_package_named or not step.variable or READ_BY_LIBRARIES.search(step.variable):
                return step
        elif step.is_certain and f"{step.module}.".startswith(f"{module}."):
            break
        elif _package_of(step.module) == _package_of(module):
            is_package_named = True
    return None


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def import_all(chosen: list[Preload]) -> VariableUse:
    """Leaves the environment as it was, and returns what the modules did with it."""
    use = VariableUse()
    # Some modules ask torch.cuda.is_available() as they load. Unless it goes by NVML, that initialises CUDA.
    os.environ.setdefault(_ASK_NVML, "1")
    with use.watching():
        for module, is_named, obstacle in chosen:
            if not obstacle:
                _import(module, is_named)
    if _ASK_NVML not in use.at_start:
        os.environ.pop(_ASK_NVML, None)
    return use


def _import(module: str, is_named: bool) -> None:
    if not is_named:
        with contextlib.suppress(Exception):  # if the program really needs it, its own import fails the same way
            importlib.import_module(module)
        return
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise InvalidError(f'cannot preload "{module}": {error}; install it, or take it out of preload') from None


def explain_omissions(chosen: list[Preload]) -> str | None:
    """Call it after import_all(), which may have brought a module in with another."""
    omitted = [
        each for each in chosen if each.module not in sys.modules and (each.is_named or each.module in _AUTOMATIC)
    ]
    if not (obstacle := next((each.obstacle for each in omitted if each.obstacle), None)):
        return None
    modules = ", ".join(each.module for each in omitted if each.obstacle)
    fix = (
        f"give {obstacle.variable} that value before the launch" if obstacle.variable else "move that after the import"
    )
    return (
        f"cannot preload {modules}, since {obstacle.place} may change the environment first, so each rank will do the "
        f"import; to start sooner, {fix}"
    )
