"""Reads a program, without running it, for the order in which it imports modules and changes its environment."""

import ast
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import NamedTuple

from rankrun._workarounds.startup import BUILT_ON_TORCH, IMPORTED_BEFORE_TORCH

_ENVIRON_WRITERS = {"clear", "pop", "popitem", "setdefault", "update"}
_WRITING_FUNCTIONS = {"putenv", "unsetenv", "load_dotenv"}
_MAY_WRITE = re.compile(rb"environ|putenv|unsetenv|load_dotenv|sys\.path")

_NOT_READ = {*sys.stdlib_module_names, *BUILT_ON_TORCH, "numpy", "torch", "rankrun"}
_INSTALLED_DEPTH = 2  # how many imports deep an installed package is read
_MOST_SOURCE_BYTES = 4 << 20  # which takes about a second


class Import(NamedTuple):
    """An import statement."""

    module: str
    is_certain: bool  # it happens at this point, unlike one in a function, which may be called at any time


class Write(NamedTuple):
    """A change to the environment, or anything else that has to come before the imports that follow it."""

    variable: str | None  # None unless the source gives it as a literal
    place: str  # for messages: a file and line, or a description
    on_import_of: tuple[str, ...]  # the modules that are being imported when it happens; none for one in a function


Step = Import | Write


class _Context(NamedTuple):
    path: str
    package: str  # for relative imports
    importers: tuple[str, ...]
    installed_depth: int = 0
    is_certain: bool = True


def scan_script(path: str) -> list[Step]:
    return list(_Scanner(own_package="").read(_Context(path, "", ())))


def scan_module(name: str) -> list[Step]:
    """For the program `python -m name`."""
    scanner = _Scanner(own_package=name.partition(".")[0])
    return list(scanner.follow(f"{name}.__main__", _Context("", "", ())))


class _Scanner:
    def __init__(self, own_package: str) -> None:
        self._own_package = own_package
        self._specs: dict[str, ModuleSpec | None] = {}
        self._source_bytes = 0
        self._has_edited_path = False

    def follow(self, name: str, context: _Context) -> Iterator[Step]:
        """Yields the steps that `import name` would run: those of each parent package, then the module's own."""
        parts = name.split(".")
        if parts[0] in _NOT_READ:
            return
        for count in range(1, len(parts) + 1):
            module = ".".join(parts[:count])
            if module not in self._specs:
                spec = self._specs[module] = self._find(module)
                if spec:
                    yield from self._enter(module, spec, context)
                elif count == 1 and self._has_edited_path:
                    yield Write(None, f"{module}, which is found only once sys.path is changed,", ())

    def _find(self, module: str) -> ModuleSpec | None:
        """Unlike importlib's own search for a submodule, this runs no package's code."""
        package, _, name = module.rpartition(".")
        if package:
            parent = self._specs[package]
            return PathFinder.find_spec(name, list(parent.submodule_search_locations or ())) if parent else None
        try:
            return importlib.util.find_spec(module)
        except (ImportError, ValueError):
            return None

    def _enter(self, module: str, spec: ModuleSpec, importer: _Context) -> Iterator[Step]:
        path = spec.origin or ""
        is_installed = "-packages/" in path and module.partition(".")[0] != self._own_package
        depth = importer.installed_depth + 1 if is_installed else 0
        if path.endswith(".py") and depth <= _INSTALLED_DEPTH:
            package = module if spec.submodule_search_locations is not None else module.rpartition(".")[0]
            yield from self.read(_Context(path, package, (*importer.importers, module), depth, importer.is_certain))

    def read(self, context: _Context) -> Iterator[Step]:
        if self._source_bytes > _MOST_SOURCE_BYTES:
            return
        try:
            with open(context.path, "rb") as file:
                source = file.read()
            self._source_bytes += len(source)
            yield from self._visit(_parse_quietly(source), context, bool(_MAY_WRITE.search(source)))
        except (OSError, SyntaxError, ValueError, RecursionError):
            return  # each rank reports the error when it imports the file

    def _visit(self, node: ast.AST, context: _Context, may_write: bool) -> Iterator[Step]:
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Import() | ast.ImportFrom():
                for name in _imported_names(node, context.package):
                    if (package := name.partition(".")[0]) in IMPORTED_BEFORE_TORCH:
                        yield Write(None, f"{package}, which must come before torch,", (package,))
                    yield Import(name, context.is_certain)
                    if package in BUILT_ON_TORCH:
                        yield Import("torch", is_certain=False)
                    yield from self.follow(name, context)
            case ast.If(test=test, orelse=otherwise) if _last_name(test) == "TYPE_CHECKING":
                children = list(otherwise)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                children = [] if context.installed_depth else children
                context = context._replace(is_certain=False)
            case ast.Attribute(value=ast.Name(id="sys"), attr="path") if not context.installed_depth:
                self._has_edited_path = True
            case _ if may_write and (write := _as_write(node, context)):
                yield write
        for child in children:
            if may_write or not isinstance(child, ast.expr):
                yield from self._visit(child, context, may_write)


def _parse_quietly(source: bytes) -> ast.AST:
    """Parses without warnings, since each rank gives them when it compiles the source."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def _imported_names(node: ast.Import | ast.ImportFrom, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    try:
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return []
    return [f"{module}.{alias.name}" for alias in node.names]  # each may be a submodule


def _as_write(node: ast.AST, context: _Context) -> Write | None:
    """The change that this node makes to the environment, if any. Setting a variable to its present value is none."""
    variable = None
    match node:
        case ast.Assign(targets=[ast.Subscript(value=target, slice=key) as item], value=value) if _is_environ(target):
            item.ctx = ast.Load()  # so that the next case does not count it again
            variable = _literal(key)
            if variable and variable in os.environ and os.environ[variable] == _literal(value):
                return None
        case ast.Subscript(value=target, slice=key, ctx=ast.Store() | ast.Del()) if _is_environ(target):
            variable = _literal(key)
        case ast.AugAssign(target=target) if _is_environ(target):
            pass
        case ast.Call(func=ast.Attribute(value=target, attr=method), args=arguments) if _is_environ(target):
            variable = _literal(arguments[0]) if arguments else None
            if method not in _ENVIRON_WRITERS or (method == "setdefault" and variable and variable in os.environ):
                return None
        case ast.Call(func=function) if _last_name(function) in _WRITING_FUNCTIONS:
            pass
        case _:
            return None
    return Write(variable, f"{context.path}:{node.lineno}", context.importers if context.is_certain else ())


def _literal(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _is_environ(node: ast.AST) -> bool:
    return _last_name(node) in ("environ", "environb")
