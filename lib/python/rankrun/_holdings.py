"""Registers the bundles whose memory torch must not copy or overwrite without need."""

from __future__ import annotations

from typing import Protocol

from rankrun import _native
from rankrun._address_map import track


class _Bundle(Protocol):
    _handle: _native.Handle
    _is_registered: bool


def register(bundle: _Bundle, from_job: bool = True) -> None:
    """It does not keep the bundle alive. `from_job` says that the job's rules chose its policies."""
    if not bundle._is_registered:
        bundle._is_registered = True
        track(bundle._handle, from_job)
