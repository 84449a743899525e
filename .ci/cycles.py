"""Fails if source files depend on each other in a circle: C by calls or includes, Python by imports.

Usage: cycles.py BUILD_FOLDER, after a build of the library, the launcher and the extension there.
"""

import ast
import graphlib
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRODUCT = (ROOT / "launcher", ROOT / "lib")
INCLUDE_FOLDERS = (ROOT / "launcher", ROOT / "lib/src", ROOT / "lib/include")
PYTHON_FOLDER = ROOT / "lib/python"

Graph = dict[Path, set[Path]]


def symbols(object_file: Path, selection: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", selection, str(object_file)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def calls(build: Path) -> Graph:
    objects = {}
    for step in json.loads((build / "compile_commands.json").read_text()):
        source, words = Path(step["file"]), shlex.split(step["command"])
        if any(map(source.is_relative_to, PRODUCT)) and "tests/" not in (output := words[words.index("-o") + 1]):
            objects[source] = Path(step["directory"], output)
    homes = {name: source for source, built in objects.items() for name in symbols(built, "--defined-only")}
    return {
        source: {homes[name] for name in symbols(built, "--undefined-only") if name in homes}
        for source, built in objects.items()
    }


def includes() -> Graph:
    def included(header: Path) -> Iterator[Path]:
        for name in re.findall(r'^#include (?:"|<(?=.*/))(.+)[">]', header.read_text(), re.MULTILINE):
            yield from (path for folder in (header.parent, *INCLUDE_FOLDERS) if (path := folder / name).exists())

    return {header: set(included(header)) for folder in PRODUCT for header in folder.rglob("*.h")}


def imports() -> Graph:
    def name_of(path: Path) -> str:
        return ".".join(path.relative_to(PYTHON_FOLDER).with_suffix("").parts).removesuffix(".__init__")

    def imported(module: Path) -> Iterator[str]:
        for node in ast.walk(ast.parse(module.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):  # never relative: ruff refuses those
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in modules else str(node.module) for name in names)

    modules = {name_of(path): path for pattern in ("*.py", "*.pyi") for path in PYTHON_FOLDER.rglob(pattern)}
    return {path: {modules[name] for name in imported(path) if name in modules} for path in modules.values()}


def main() -> int:
    status = 0
    for verb, graph in (("call", calls(Path(sys.argv[1]))), ("include", includes()), ("import", imports())):
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = " -> ".join(str(path.relative_to(ROOT)) for path in reversed(error.args[1]))
            print(f"These files {verb} each other in a circle: {circle}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
