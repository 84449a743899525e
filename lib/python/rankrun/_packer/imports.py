"""Lets a rank import what the builder imported, from wherever the builder found it.

`build` may extend sys.path for good, as transformers does for remote code, or for a moment, as torch.hub does. It may
also load a module straight from its file.
"""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from importlib.machinery import ModuleSpec
from typing import NamedTuple


class Location(NamedTuple):
    file: str | None  # a namespace package has none
    folders: list[str] | None  # of a package


class Imports(NamedTuple):
    added_paths: list[tuple[int, str]]  # each with its index in sys.path
    locations: dict[str, Location]  # of every top-level module, since an earlier build may have imported it


def record(old_sys_path: list[str]) -> Imports:
    locations = {}
    for name, module in sys.modules.copy().items():
        # An ordinary look-up would make a lazy module load.
        spec = None if "." in name else inspect.getattr_static(module, "__spec__", None)
        if isinstance(spec, ModuleSpec) and spec.name == name and (location := _location_of(spec)):
            locations[name] = location
    return Imports([(index, entry) for index, entry in enumerate(sys.path) if entry not in old_sys_path], locations)


def restore(imports: Imports) -> None:
    """Imports nothing yet: most of what a loader imports is of no use to its result."""
    for index, entry in imports.added_paths:
        if entry not in sys.path:
            sys.path.insert(index, entry)
    importlib.invalidate_caches()  # `build` may have written the files
    hidden = {
        name: location
        for name, location in imports.locations.items()
        if name not in sys.modules and _location_of(importlib.util.find_spec(name)) != location
    }
    if hidden:
        sys.meta_path.insert(0, _Finder(hidden))


def _location_of(spec: ModuleSpec | None) -> Location | None:
    if spec is None:
        return None
    folders = spec.submodule_search_locations
    folders = None if folders is None else list(map(os.path.abspath, folders))
    if spec.origin is None:
        return Location(None, folders) if folders else None
    return Location(os.path.abspath(spec.origin), folders) if spec.has_location else None


class _Finder:
    def __init__(self, locations: dict[str, Location]) -> None:
        self._locations = locations

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._locations:
            return None
        file, folders = self._locations[name]
        if file is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = folders
            return spec
        if not os.path.isfile(file):
            return None
        return importlib.util.spec_from_file_location(name, file, submodule_search_locations=folders)
