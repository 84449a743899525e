"""Moves a rank's random generators on as far as `build` moved the builder's, if they were in step before."""

from __future__ import annotations

import random
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

States = Mapping[str, Any]  # of each generator that the program has imported, as plain data


class Advance(NamedTuple):
    before: States
    after: States

    def follow(self, own_before: States) -> None:
        for generator, state in self.after.items():
            if generator in self.before and own_before.get(generator) == self.before[generator]:
                _set_state(generator, state)


def read_states() -> States:
    states: dict[str, Any] = {"random": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy"] = _to_lists(numpy_random.get_state(legacy=False))
    if torch := sys.modules.get("torch"):
        states["torch"] = bytes(torch.get_rng_state().tolist())
        # Asking for the state would start CUDA. Until then it is only the seed, which manual_seed() sets for both.
        states["cuda"] = (
            bytes(torch.cuda.get_rng_state().tolist()) if torch.cuda.is_initialized() else torch.initial_seed()
        )
    return states


def _to_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _to_lists(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def _set_state(generator: str, state: Any) -> None:
    if generator == "random":
        random.setstate(state)
    elif generator == "numpy":
        sys.modules["numpy.random"].set_state(state)
    elif isinstance(state, bytes):
        torch = sys.modules["torch"]
        tensor = torch.frombuffer(bytearray(state), dtype=torch.uint8)
        (torch.cuda if generator == "cuda" else torch).set_rng_state(tensor)
