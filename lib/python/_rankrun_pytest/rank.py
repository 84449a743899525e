"""The program of each rank: a pytest with that one test. Its arguments are the numbers of its Descriptors.

That pytest has no other plug-ins, and runs no hook of a conftest.py: the real one has done what those are for. It is
there to import the test in the same way, and to explain a failure in the same words.
"""

from __future__ import annotations

import fcntl
import functools
import gc
import inspect
import os
import pickle
import signal
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Generator
from typing import Any, TextIO

import pytest

import rankrun
from _rankrun_pytest.call import Answer, Call, Descriptors, try_to_pickle
from _rankrun_startup import exceptions
from rankrun._spawn import files
from rankrun._workarounds import distributed

_OPTIONS = ("-c", os.devnull, "--noconftest", "--capture=no")
_LEFT_OUT = ("cacheprovider", "faulthandler", "unraisableexception")
_VARIABLES = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

gc.disable()  # until the test has been imported; a fork server comes here before it imports torch


class _OneTest:
    def __init__(self, call: Call, fds: Descriptors, terminal: TextIO) -> None:
        self._terminal = terminal  # where this pytest prints: nowhere, unless it debugs
        self._call = call
        self._fds = fds
        self._variables = pytest.MonkeyPatch()
        for name, value in _VARIABLES.items():
            self._variables.setenv(name, value)
        self._warnings: list[tuple[str, bytes, str, int]] = []
        self._error: BaseException | None = None
        self.report: pytest.TestReport | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._variables.undo()
        self._config = config
        reporter: Any = config.pluginmanager.unregister(name="terminalreporter")
        config.pluginmanager.register(type(reporter)(config, self._terminal), "terminalreporter")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        for path in self._call.conftests:
            sys.modules.pop("conftest", None)  # outside a package, they all have that name
            if explain := getattr(pytest.Module.from_parent(session, path=path).obj, "pytest_assertrepr_compare", None):
                hooks = types.ModuleType(f"hooks of {path}")
                vars(hooks).update(pytest_assertrepr_compare=explain)
                session.config.pluginmanager.register(hooks)
        module = pytest.Module.from_parent(session, path=self._call.path)
        owner = functools.reduce(getattr, self._call.classes, module.obj)
        rankrun.init()  # under fork, the ranks begin here
        # The collector's passes over what torch imported would take a third of a small test, most of it at exit.
        gc.freeze()
        gc.enable()
        try:
            body: Any = self._bind(owner)
        except pytest.fail.Exception as refusal:
            body = functools.partial(pytest.fail, str(refusal), pytrace=False)
        body.__signature__ = inspect.Signature()  # so that pytest looks for no fixtures
        test = pytest.Function.from_parent(module, name=self._call.name, callobj=body)
        test.add_marker(pytest.mark.filterwarnings(*self._call.warning_filters))
        session.items, session.testscollected = [test], 1
        return True

    def _bind(self, owner: Any) -> Callable[[], object]:
        for name, value in self._call.class_attributes.items():
            setattr(owner, name, value.load())
        if self._call.classes:
            owner = owner()
        for name, value in self._call.instance_attributes.items():
            setattr(owner, name, value.load())
        arguments = {name: value.load() for name, value in self._call.arguments.items()}
        return functools.partial(getattr(owner, self._call.function), **arguments)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        exceptions.record(excinfo.value)
        traceback.print_exception(excinfo.value)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        distributed.connect_to_store_promptly()
        distributed.prevent_ddp_deadlock()
        rankrun.init().barrier()
        os.write(self._fds.events, b".")
        try:
            return (yield)
        except BaseException as error:
            self._error = error
            # Explaining it takes time, in which a peer may fail and exit. The launcher kills after its grace period.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            exceptions.record(error)  # for the launcher, which decides whom to blame
            raise
        finally:
            os.write(self._fds.events, b".")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call":
            return
        self.report = report
        if report.failed and self._config.getoption("usepdb"):
            self._take_terminal()

    def _take_terminal(self) -> None:
        """The first rank to fail keeps this lock. Any other waits here, since its exit would stop the job."""
        fcntl.lockf(self._fds.call, fcntl.LOCK_EX)
        if os.fstat(self._fds.answers).st_size > 0:
            self._config.pluginmanager.unregister(name="pdbinvoke")
            return
        os.dup2(self._fds.stdin, 0)
        self._terminal.flush()
        os.dup2(1, self._terminal.fileno(), inheritable=False)
        print(f"\nrank {rankrun.init().rank} failed")

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            given = warning_message
            self._warnings.append((str(given.message), try_to_pickle(given.category), given.filename, given.lineno))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        if self.report:
            report = self._config.hook.pytest_report_to_serializable(config=self._config, report=self.report)
            is_assertion = isinstance(self._error, AssertionError | pytest.fail.Exception)
            error, error_class = try_to_pickle(self._error), try_to_pickle(type(self._error))
            answer = Answer(rankrun.init().rank, report, error, error_class, is_assertion, self._warnings)
            files.append_record(self._fds.answers, answer)
        if self._error is not None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._error = None
        self._terminal.flush()
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), self._terminal.fileno(), inheritable=False)
        return (yield)


def main() -> int:
    fds = Descriptors(*map(int, sys.argv[1:]))
    for fd in fds:
        os.set_inheritable(fd, False)
    call: Call = pickle.loads(files.read_all(fds.call))
    sys.path[:] = call.sys_path
    with open(os.devnull, "w", buffering=1) as terminal:  # by line, or the debugger would come before the traceback
        test = _OneTest(call, fds, terminal)
        status = pytest.main([*_OPTIONS, *(f"-pno:{name}" for name in _LEFT_OUT), *call.options], plugins=[test])
    # A skip stops the job too: the other ranks may be waiting for this one.
    return status or int(not (test.report and test.report.passed))
