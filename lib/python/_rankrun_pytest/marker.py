"""Reads the rankrun marks of a test."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import pytest

START_METHODS = ("spawn", "fork", "forkserver")
USAGE = "rankrun(nprocs=2, start_methods=None, model=None, policy=None, device=None, timeout=None)"


class Settings(NamedTuple):
    nprocs: int = 2
    start_methods: str | Iterable[str] | None = None
    model: str | os.PathLike[str] | None = None
    policy: str | Iterable[str] | None = None
    device: str | None = None
    timeout: float | None = None


def as_list(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def read(test: pytest.Item) -> Settings | None:
    """None if it has no mark. Where its function, class and module each have one, the closest wins for each setting."""
    marks = list(test.iter_markers("rankrun"))
    if not marks:
        return None
    given: dict[str, Any] = {}
    for mark in reversed(marks):
        given |= dict(zip(Settings._fields, mark.args, strict=False)) | dict(mark.kwargs)
    if problem := _find_problem(given):
        pytest.fail(f"{test.name}: {problem}; the mark is {USAGE}", pytrace=False)
    settings = Settings(**given)
    return settings._replace(start_methods=as_list(settings.start_methods) or START_METHODS)


def _find_problem(given: dict[str, Any]) -> str | None:
    if unknown := given.keys() - Settings._fields:
        return f'there is no setting "{min(unknown)}"'
    settings = Settings(**given)
    if not isinstance(settings.nprocs, int) or settings.nprocs < 1:
        return f"nprocs cannot be {settings.nprocs!r}; give a whole number from 1"
    if unknown := set(as_list(settings.start_methods)) - set(START_METHODS):
        return f'there is no start method "{min(unknown)}"; use spawn, fork or forkserver'
    if settings.timeout is not None and not (isinstance(settings.timeout, int | float) and settings.timeout > 0):
        return f"timeout cannot be {settings.timeout!r}; give seconds, or None"
    return None
