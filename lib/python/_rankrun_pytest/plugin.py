"""The entry point. Any pytest that is installed beside the package loads it, so it must load under an old one too."""

from __future__ import annotations

import pytest

from _rankrun_pytest import marker

_IS_SUPPORTED = getattr(pytest, "version_tuple", (0,)) >= (8,)

pytest_plugins = ["_rankrun_pytest.hooks"] if _IS_SUPPORTED else []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("rankrun").addoption(
        "--rankrun-start-method", choices=marker.START_METHODS, help="run tests with the rankrun mark only under this"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{marker.USAGE}: run the test in every rank of a job, under each start method")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if not _IS_SUPPORTED and item.get_closest_marker("rankrun"):
        pytest.fail(f"the rankrun mark needs pytest 8 or later, and this is {pytest.__version__}", pytrace=False)
