"""Registers the bundles whose memory torch must not copy or overwrite without need."""

from __future__ import annotations

import functools
from typing import Any, Protocol

from rankrun import _native
from rankrun._address_map import track
from rankrun._state_dicts import sparing_equal_tensors
from rankrun._workarounds.patches import drop_cpu_index_in_to, on_module_class, surround_load_state_dict


class _Bundle(Protocol):
    _handle: _native.Handle
    _is_registered: bool


def register(bundle: _Bundle, from_job: bool = True, is_model: bool = False) -> None:
    """It neither keeps the bundle alive nor imports torch. `from_job` says that the job's rules chose its policies."""
    if not bundle._is_registered:
        bundle._is_registered = True
        track(bundle._handle, from_job, is_model)
        _guard_torch()


@functools.cache
def _guard_torch() -> None:
    def guard(module_class: Any) -> None:
        drop_cpu_index_in_to(module_class)
        surround_load_state_dict(module_class, sparing_equal_tensors)

    on_module_class(guard)
