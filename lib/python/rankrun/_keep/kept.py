"""The two calls, and what `restore` returns."""

from __future__ import annotations

import operator
import warnings
from functools import cached_property
from typing import Any

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._errors import InvalidError, UnsupportedError

_LAST_STEP = 2**63 - 1


class Kept:
    """A restored step. A part that was left out is None. Each is put together when it is first used."""

    __module__ = "rankrun"

    def __init__(self, step: int, common: _native.Handle | None, own: _native.Handle | None, refusal: str = "") -> None:
        self.step = step
        self._common, self._own, self._refusal = common, own, refusal

    @cached_property
    def common(self) -> Any:
        """What local rank 0 kept."""
        return _rebuild(self._common)

    @cached_property
    def own(self) -> Any:
        """What this rank kept. If the job had another number of ranks then, this raises InvalidError."""
        if self._refusal:
            raise InvalidError(self._refusal)
        return _rebuild(self._own)

    def __repr__(self) -> str:
        return f"<rankrun.Kept of step {self.step}>"


def keep(step: int, common: object, own: object) -> None:
    from rankrun._keep.flatten import Flattened  # late, as json is slow to import

    try:
        number = operator.index(step)
    except TypeError:
        number = -1
    if not 0 <= number <= _LAST_STEP:
        raise InvalidError(f"{step!r} cannot be a step; give a whole number from 0")
    # Every rank looks through `common`, so that all refuse the same state.
    common_part = None if common is None else Flattened("common", common).part()
    own_part = None if own is None else Flattened("own", own).part()
    if not _native.has_launcher():
        warnings.warn("with no launcher, keep() keeps nothing; start the program with rankrun", stacklevel=3)
    _native.keep(number, common_part, own_part)


def restore() -> Kept | None:
    try:
        step, common, own = _native.restore(True)
    except UnsupportedError as refusal:  # if it is not only about `own`, the second call raises it too
        return Kept(*_native.restore(False), str(refusal))
    return Kept(step, common, own) if step >= 0 else None


def _rebuild(handle: _native.Handle | None) -> Any:
    from rankrun._keep.rebuild import rebuild

    return None if handle is None else rebuild(Bundle._wrap(handle))
