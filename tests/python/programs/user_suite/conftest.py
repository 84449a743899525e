"""A user's suite, which test_pytest_plugin.py runs. Many of its tests are meant to fail."""

import dataclasses
import os

import pytest


@dataclasses.dataclass
class Shape:
    side: int


def pytest_sessionstart():
    assert "RANK" not in os.environ


def pytest_assertrepr_compare(left):
    return ["the shapes differ"] if isinstance(left, Shape) else None


@pytest.fixture
def square():
    return Shape(2)
