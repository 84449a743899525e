"""Keeps load_state_dict from writing to a bundle what it already holds, and from writing to readonly memory at all."""

from __future__ import annotations

import contextlib
import glob
import itertools
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rankrun._address_map import Region, all_regions, region_of
from rankrun._errors import InvalidError
from rankrun._workarounds.modules import add_load_hook, is_assigning, saved_tensors

if TYPE_CHECKING:
    import torch


@contextlib.contextmanager
def sparing_equal_tensors(root: torch.nn.Module) -> Iterator[None]:
    """Surrounds `root.load_state_dict()`.

    Its hooks run after a module's own, which may rename keys. They do not stay, so no copy or pickle carries them.
    """
    load = _Load()
    with contextlib.ExitStack() as hooks:
        for module in root.modules():
            if any(map(region_of, saved_tensors(module).values())):
                hooks.callback(add_load_hook(module, load.spare).remove)
        yield
    if load.refused:
        raise InvalidError(load.explain_refusal())


class _Load:
    """One call of load_state_dict. Its tables are by key of the state dict."""

    def __init__(self) -> None:
        self.refused: dict[str, Region] = {}  # readonly, and given other values
        self._written: dict[str, Region] = {}  # cow or clone
        self._absent: dict[str, Region] = {}  # readonly, and given no values

    def spare(self, module: torch.nn.Module, state: dict[str, Any], prefix: str, metadata: Any, *_: object) -> None:
        """Puts each tensor that must not be written in place of its new value: copying it to itself does nothing."""
        if is_assigning(metadata):
            return
        written_addresses = set()  # torch writes after this returns, so a later tied name is not compared with it
        for name, target in saved_tensors(module).items():
            key, region = prefix + name, region_of(target)
            if region is None or region.policy == "shared":
                continue
            if key not in state:
                if region.policy == "readonly":
                    self._absent[key] = region
            elif _has_shape_of(target, state[key]):  # otherwise torch writes nothing, and reports it
                may_be_spared = region.policy != "clone" and region.address not in written_addresses
                if may_be_spared and _holds(target, state[key]):
                    state[key] = target
                elif region.policy == "readonly":
                    state[key] = target
                    self.refused[key] = region
                else:
                    self._written[key] = region
                    written_addresses.add(region.address)

    def explain_refusal(self) -> str:
        first, *others = self.refused
        more = f" and {len(others)} more" if others else ""
        fixes = []
        if any(region.from_job for region in self.refused.values()):
            # What this rank may write can be readonly in another.
            changed = self.refused | self._written
            flags, wider_flags = _flags_for(changed), _flags_for(changed | self._absent)
            fixes.append(f"add {flags} after the job's other policies")
            if wider_flags != flags:
                fixes.append(f"if the checkpoint has more parts, add {wider_flags} instead")
        if not all(region.from_job for region in self.refused.values()):
            fixes.append('make or load its bundle with policy="cow"')
        return f'load_state_dict has other values for readonly tensor "{first}"{more}; {"; ".join(fixes)}'


def _has_shape_of(target: torch.Tensor, value: Any) -> bool:
    if not sys.modules["torch"].overrides.is_tensor_like(value):
        return False
    return bool(value.shape == target.shape or (target.shape, value.shape) == ((), (1,)))  # as old torch saved scalars


def _holds(target: torch.Tensor, value: torch.Tensor) -> bool:
    """Whether `target.copy_(value)` would change no bit."""
    import torch

    try:
        with torch.no_grad():
            value = value[0] if value.ndim > target.ndim else value
            if (value.dtype, value.device, value.layout) != (target.dtype, target.device, target.layout):
                value = torch.empty_like(target).copy_(value)
            return torch.equal(_bits_of(target), _bits_of(value))
    except (RuntimeError, TypeError):  # it has no plain values, as on the meta device
        return False


def _bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, so that a NaN equals itself, and -0.0 differs from 0.0."""
    import torch

    plain = tensor.resolve_conj().resolve_neg()
    real = torch.view_as_real(plain) if plain.is_complex() else plain
    return real.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[real.element_size()])


def _flags_for(regions: dict[str, Region]) -> str:
    """Rules that make them cow in all ranks. With both ranks and a pattern, a rule beats every earlier one."""
    names = {region.name_for(key) for key, region in regions.items() if region.from_job}
    shared = [
        name for region in all_regions() if region.from_job and region.policy == "shared" for name in region.names
    ]
    return " ".join(f"--policy {shlex.quote(f'0-:{pattern}=cow')}" for pattern in _patterns_for(sorted(names), shared))


def _patterns_for(names: list[str], avoided: list[str]) -> list[str]:
    """Few patterns that match all of the sorted `names`, and none of `avoided`."""
    if len(names) == 1:
        return [_escape(names[0])]
    start = _common_start(names)
    end = _common_start([name.removeprefix(start)[::-1] for name in names])[::-1]
    caught = [name for name in avoided if name.startswith(start) and name.removeprefix(start).endswith(end)]
    if not caught:
        return [f"{_escape(start)}*{_escape(end)}"]
    branches: dict[str, list[str]] = {}
    for name in names:
        branches.setdefault(name[: len(start) + 1], []).append(name)
    return [pattern for branch in branches.values() for pattern in _patterns_for(branch, caught)]


def _common_start(texts: list[str]) -> str:
    columns = zip(*texts, strict=False)
    return "".join(column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns))


def _escape(text: str) -> str:
    return glob.escape(text).replace("\\", "\\\\")
