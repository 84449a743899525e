"""Chooses and imports the modules that a fork server loads once for all its ranks."""

import ast
import contextlib
import importlib
import os
import sys

from rankrun import _native
from rankrun._errors import InvalidError

# torch._dynamo stands for the hundreds of modules that the first DistributedDataParallel or optimizer imports.
_AUTOMATIC = {"numpy": ["numpy"], "torch": ["torch", "torch._dynamo"]}
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_ENVIRON_WRITERS = {"clear", "pop", "popitem", "setdefault", "update"}


def preload(names: list[str], source: bytes) -> None:
    """Imports `names`, in which "auto" stands for what the program with that source is sure to want."""
    # Some modules ask torch.cuda.is_available() as they load. Unless it goes by NVML, that initialises CUDA.
    is_users_choice = _ASK_NVML in os.environ
    os.environ.setdefault(_ASK_NVML, "1")
    for name in names:
        if name == "auto":
            for module in automatic_modules(source):
                # If the program really needs it, its own import fails, with its own traceback.
                with contextlib.suppress(ImportError):
                    importlib.import_module(module)
        elif name != "none":
            try:
                importlib.import_module(name)
            except ImportError as error:
                raise InvalidError(f'cannot preload "{name}": {error}; install it, or take it out of preload') from None
    if not is_users_choice:
        os.environ.pop(_ASK_NVML, None)


def automatic_modules(source: bytes) -> list[str]:
    """The frameworks that a program imports before it first writes to its environment, which they may read."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.expr)]
    imported: set[str] = set()
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        if _writes_environment(node):
            break
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imported.add(node.module.partition(".")[0])
    return [module for framework, modules in _AUTOMATIC.items() if framework in imported for module in modules]


def refresh_preloaded() -> None:
    """Gives a new rank its own copy of the state that preloaded modules made up or read when they were imported."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
        # Its C++ destructors unregister every operator, which copies the template's pages only to free them.
        _native.skip_earlier_exit_handlers()
    for name in ("lightning.fabric.utilities.rank_zero", "lightning_fabric.utilities.rank_zero"):
        if lightning := sys.modules.get(name):
            lightning.rank_zero_only.rank = lightning._get_rank() or 0


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _is_environ(node: ast.AST) -> bool:
    return _last_name(node) in ("environ", "environb")


def _writes_environment(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(value=target, ctx=ast.Store() | ast.Del()) | ast.AugAssign(target=target):
            return _is_environ(target)
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if _is_environ(target):
            return method in _ENVIRON_WRITERS
        case ast.Call(func=function):
            return _last_name(function) in ("putenv", "unsetenv", "load_dotenv")
    return False
