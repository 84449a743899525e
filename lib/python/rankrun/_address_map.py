"""Tells which tensor of a tracked bundle an address lies in, without keeping any bundle alive."""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

from rankrun import _native

if TYPE_CHECKING:
    import torch


class Region(NamedTuple):
    """The memory of one tensor of a bundle."""

    address: int
    nbytes: int
    names: list[str]  # several if they are tied
    policy: str
    from_job: bool  # whether the job's rules chose the policy
    is_model: bool  # whether the bundle is the job's model
    bundle_id: int

    def name_for(self, key: str) -> str:
        """The name that is most like `key`, which is what a module calls a view of this memory."""
        related = [name for name in self.names if f".{name}".endswith(f".{key}") or key.endswith(f".{name}")]
        return key if key in related else min(related or self.names, key=len)


class _TrackedBundle:
    def __init__(self, handle: _native.Handle, from_job: bool, is_model: bool) -> None:
        self.weak_handle = _native.downgrade(handle)
        self._origin = (from_job, is_model, id(self))
        self._regions: list[Region] | None = None  # listed at the first look-up, which most programs never make

    def regions(self) -> list[Region]:
        """In order of address. There are none once the bundle is freed, since its addresses get reused."""
        handle = _native.upgrade(self.weak_handle)
        if handle is None:
            return []
        if self._regions is None:
            self._regions = self._list_regions(handle)
        return self._regions

    def _list_regions(self, handle: _native.Handle) -> list[Region]:
        regions: dict[int, Region] = {}
        for name, address, nbytes, _, _, policy, _ in _native.describe(handle):
            if nbytes:
                regions.setdefault(address, Region(address, nbytes, [], policy, *self._origin)).names.append(name)
        return sorted(regions.values())


_tracked: set[_TrackedBundle] = set()


def track(handle: _native.Handle, from_job: bool, is_model: bool) -> None:
    _tracked.difference_update([bundle for bundle in list(_tracked) if _native.upgrade(bundle.weak_handle) is None])
    _tracked.add(_TrackedBundle(handle, from_job, is_model))


def all_regions() -> list[Region]:
    return [region for bundle in list(_tracked) for region in bundle.regions()]


def region_at(address: int) -> Region | None:
    for bundle in list(_tracked):
        regions = bundle.regions()
        index = bisect_right(regions, address, key=lambda region: region.address) - 1
        if index >= 0 and address < regions[index].address + regions[index].nbytes:
            return regions[index]
    return None


def region_of(view: torch.Tensor) -> Region | None:
    try:
        address = view.data_ptr()
    except (RuntimeError, ValueError):  # a sparse or lazy tensor, or another kind with no memory of its own
        return None
    return region_at(address)
