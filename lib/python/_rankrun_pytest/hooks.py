"""The hooks in pytest's own process."""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from _rankrun_pytest import marker

if TYPE_CHECKING:
    from _rankrun_pytest.outcome import Failure

_METHOD = "rankrun_start_method"  # a parameter of each marked test, which it may name as an argument
_CLASSES_AS_IMPORTED = pytest.StashKey[dict[type, dict[str, Any]]]()
_FAILURE: pytest.StashKey[Failure] = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_CLASSES_AS_IMPORTED] = {}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if settings := marker.read(metafunc.definition):
        if _METHOD not in metafunc.fixturenames:
            metafunc.fixturenames.append(_METHOD)
        metafunc.parametrize(_METHOD, marker.as_list(settings.start_methods))
        for base in metafunc.cls.__mro__ if metafunc.cls else ():
            metafunc.config.stash[_CLASSES_AS_IMPORTED].setdefault(base, dict(vars(base)))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if chosen := config.getoption("rankrun_start_method"):
        config.hook.pytest_deselected(items=[item for item in items if _method_of(item) not in (None, chosen)])
        items[:] = [item for item in items if _method_of(item) in (None, chosen)]


def _method_of(item: pytest.Item) -> str | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(_METHOD) if callspec else None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Such a test would otherwise run in this process, as if it had no mark."""
    if not item.get_closest_marker("rankrun"):
        return
    if inspect.iscoroutinefunction(getattr(item, "function", None)):
        pytest.fail("the rankrun mark cannot run an async test; call asyncio.run() in a plain one", pytrace=False)
    if type(item).runtest is not pytest.Function.runtest:
        pytest.fail("the rankrun mark needs a function or a method of a plain class, not unittest's", pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if not (settings := marker.read(pyfuncitem)):
        return None
    from _rankrun_pytest import job, outcome
    from _rankrun_pytest.call import describe

    call = describe(pyfuncitem, pyfuncitem.config.stash[_CLASSES_AS_IMPORTED])
    # A mark on one parameter, or one that a hook added, came too late to give each method a test of its own.
    chosen = _method_of(pyfuncitem) or pyfuncitem.config.getoption("rankrun_start_method")
    for method in marker.as_list(chosen or settings.start_methods):
        if failure := outcome.judge(pyfuncitem, job.run(pyfuncitem, call, settings, method)):
            pyfuncitem.stash[_FAILURE] = failure
            raise failure.error
    return True


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows the rank's traceback in place of this process's."""
    report = yield
    if call.when == "call" and (failure := item.stash.get(_FAILURE, None)):
        del item.stash[_FAILURE]
        report.longrepr = failure.longrepr or report.longrepr
        if item.config.getoption("usepdb", False):
            call.excinfo = None  # it has been debugged where it happened
    return report
