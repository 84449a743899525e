"""What the ranks are told of a test, and what they answer."""

from __future__ import annotations

import contextlib
import glob
import inspect
import os
import pickle
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from rankrun._packer import has_cloudpickle, pickle_with_tensors

_OPTIONS = {"importmode": "--import-mode", "tbstyle": "--tb", "assertmode": "--assert", "log_level": "--log-level"}
_SWITCHES = {"showlocals": "--showlocals", "fulltrace": "--full-trace", "usepdb": "--pdb"}
_INI_KEYS = (
    *("consider_namespace_packages", "filterwarnings", "log_format", "log_level"),
    *("verbosity_assertions", "truncation_limit_chars", "truncation_limit_lines"),
)
_ADVICE = "pass what it can be made from, such as a path, and make it in the test"


class Value(NamedTuple):
    """An argument of the test, or an attribute of its instance or class."""

    label: str  # for errors
    pickled: bytes

    def load(self) -> object:
        try:
            return pickle.loads(self.pickled)
        except Exception as error:
            message = f"{self.label} cannot be unpickled in the ranks: {type(error).__name__}: {error}; {_ADVICE}"
        pytest.fail(message, pytrace=False)


class Call(NamedTuple):
    sys_path: list[str]
    options: list[str]  # for the rank's own pytest
    conftests: list[Path]
    path: Path
    classes: list[str]  # that lead from the module to the function
    function: str
    name: str  # with its parameters
    warning_filters: list[str]  # from its marks
    arguments: dict[str, Value]
    instance_attributes: dict[str, Value]
    class_attributes: dict[str, Value]  # those that fixtures have set


class Descriptors(NamedTuple):
    """What the ranks inherit, at the same numbers."""

    call: int  # the pickled Call
    answers: int  # pickled Answers, in the order in which the ranks ended
    events: int  # a pipe, to which each rank writes a byte before the body and another after it
    stdin: int  # pytest's, for the debugger


class Answer(NamedTuple):
    rank: int
    report: dict[str, Any]  # pytest's, serialised
    error: bytes  # the pickled exception, if there was one and it can travel
    error_class: bytes  # pickled too, since a class with a constructor of its own travels and its instances do not
    is_assertion: bool
    warnings: list[tuple[str, bytes, str, int]]  # each one's text, pickled class, file and line


def describe(test: pytest.Function, classes_as_imported: Mapping[type, Mapping[str, Any]]) -> Call:
    """Fails the test if one of its arguments cannot travel."""
    parameters = getattr(getattr(test, "callspec", None), "params", {})
    signature = inspect.signature(test.function).parameters  # pytest fills in none that has a default
    names = [name for name, each in signature.items() if name in test.funcargs and each.default is each.empty]
    class_attributes = {
        name: value
        for base in reversed(test.cls.__mro__ if test.cls else ())
        for name, value in vars(base).items()
        if classes_as_imported.get(base, vars(base)).get(name, base) is not value and not name.startswith("__")
    }
    return Call(
        sys_path=[os.path.abspath(entry) for entry in sys.path],
        options=_options(test),
        conftests=_conftests(test),
        path=test.path,
        classes=[node.name for node in test.listchain() if isinstance(node, pytest.Class)],
        function=test.originalname,
        name=test.name,
        warning_filters=[text for mark in test.iter_markers("filterwarnings") for text in mark.args],
        arguments={n: _pack(test.funcargs[n], "parameter" if n in parameters else "fixture", n) for n in names},
        instance_attributes={n: _pack(v, "attribute", n) for n, v in getattr(test.instance, "__dict__", {}).items()},
        class_attributes={name: _pack(value, "attribute", name) for name, value in class_attributes.items()},
    )


def _pack(value: object, kind: str, name: str) -> Value:
    label = f'{kind} "{name}" ({type(value).__name__})'
    if isinstance(value, pytest.MonkeyPatch):
        value = pytest.MonkeyPatch()  # what it has patched so far is this process's to undo
    try:
        if _is_tied_to_this_process(value):
            raise TypeError("it works only in pytest's own process")
        with contextlib.suppress(Exception):
            return Value(label, pickle_with_tensors(value, by_value=False))
        return Value(label, pickle_with_tensors(value, by_value=has_cloudpickle()))
    except Exception as error:
        advice = _ADVICE
        if callable(value) and not has_cloudpickle():
            advice = "closures and lambdas need cloudpickle installed"
        message = f"{label} cannot travel to the ranks: {error}; {advice}"
    pytest.fail(message, pytrace=False)


def _is_tied_to_this_process(value: object) -> bool:
    kinds = (pytest.CaptureFixture, pytest.LogCaptureFixture, pytest.WarningsRecorder, pytest.FixtureRequest)
    return isinstance(value, (*kinds, pytest.Config, pytest.Cache, pytest.TempPathFactory))


def _options(test: pytest.Item) -> list[str]:
    config = test.config
    options = [f"--rootdir={config.rootpath}", f"--verbosity={config.getoption('verbose', 0)}"]
    options += [f"{flag}={value}" for name, flag in _OPTIONS.items() if (value := config.getoption(name, None))]
    options += [flag for name, flag in _SWITCHES.items() if config.getoption(name, False)]
    filters = [*(config.getoption("pythonwarnings", None) or ()), "ignore::pytest.PytestUnknownMarkWarning"]
    options += [f"-W{text}" for text in filters]
    if debugger := config.getoption("usepdb_cls", None):
        options.append(f"--pdbcls={':'.join(debugger)}")
    rewritten = [*config.getini("python_files"), glob.escape(test.path.name)]
    options += ["-o", f"python_files={shlex.join(rewritten)}"]
    for key in _INI_KEYS:
        with contextlib.suppress(ValueError):  # this pytest is older than the key
            if (value := config.getini(key)) not in (None, ""):
                options += ["-o", f"{key}=" + ("\n".join(value) if isinstance(value, list) else str(value))]
    return options


def _conftests(test: pytest.Item) -> list[Path]:
    """Those that apply to it, from the outermost."""
    files = (getattr(plugin, "__file__", None) for plugin in test.config.pluginmanager.get_plugins())
    paths = [Path(file) for file in files if isinstance(file, str) and os.path.basename(file) == "conftest.py"]
    return sorted((path for path in paths if path.parent in test.path.parents), key=lambda path: len(path.parts))


def try_to_pickle(value: object) -> bytes:
    with contextlib.suppress(Exception):
        return pickle.dumps(value)
    return b""


def try_to_unpickle(pickled: bytes) -> Any:
    with contextlib.suppress(Exception):
        return pickle.loads(pickled)
    return None
