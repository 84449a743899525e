"""Keeps load_state_dict from writing to a bundle what it already holds, and from writing to readonly memory at all."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rankrun._address_map import Region, region_of
from rankrun._errors import InvalidError
from rankrun._readonly_advice import explain_refusal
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
        for _, module in root.named_modules():  # a subclass may have an attribute called `modules`
            if any(map(region_of, saved_tensors(module).values())):
                hooks.callback(add_load_hook(module, load.spare).remove)
        yield
    if load.refused:
        raise InvalidError(explain_refusal(load.refused, load.written, load.absent()))


class _Load:
    """One call of load_state_dict. Its tables are by key of the state dict."""

    def __init__(self) -> None:
        self.refused: dict[str, Region] = {}  # readonly, and given other values
        self.written: dict[str, Region] = {}  # cow or clone
        self._unnamed: dict[str, tuple[int, Region]] = {}  # readonly and not in the state dict, with its address
        self._named_addresses: set[int] = set()

    def absent(self) -> dict[str, Region]:
        """The readonly tensors that were given no values, not even under a tied name."""
        return {key: region for key, (address, region) in self._unnamed.items() if address not in self._named_addresses}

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
                    self._unnamed[key] = (target.data_ptr(), region)
            elif _has_shape_of(target, state[key]):  # otherwise torch writes nothing, and reports it
                self._named_addresses.add(target.data_ptr())
                may_be_spared = region.policy != "clone" and region.address not in written_addresses
                if may_be_spared and _holds(target, state[key]):
                    state[key] = target
                elif region.policy == "readonly":
                    state[key] = target
                    self.refused[key] = region
                else:
                    self.written[key] = region
                    written_addresses.add(region.address)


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
