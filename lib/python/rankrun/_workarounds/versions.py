"""Tells whether a private name of torch's may be used."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

_TESTED_TORCH = ((2, 4), (2, 16))  # the oldest and the newest


def torch_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", sys.modules["torch"].__version__)[:2]))


@functools.cache
def torch_passes(check: Callable[[Any], object]) -> bool:
    """True for a tested version of torch. For any other, whether `check(torch)` returns a true value."""
    if _TESTED_TORCH[0] <= torch_version() <= _TESTED_TORCH[1]:
        return True
    try:
        return bool(check(sys.modules["torch"]))
    except Exception:
        return False
