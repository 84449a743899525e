"""Tells the random generators that a template's code seeded from those that the system did.

Under spawn, the first kind gives every rank the same numbers and the second gives each its own. A fork alone gives all
the same numbers, but for the global generator of `random`, which Python reseeds whatever its seed was.
"""

import gc
import random
import sys
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from rankrun._workarounds import RANDOM_ENTROPY_SOURCE, seed_sequence

_GLOBAL: random.Random = random.seed.__self__  # type: ignore[attr-defined]
_LARGEST_CHOSEN_SEED = 2**32  # torch does not say who seeded it, but the system gives it 64 bits

_is_chosen: weakref.WeakKeyDictionary[random.Random, bool] = weakref.WeakKeyDictionary()
_entropy: set[int] = set()  # what the system has handed out, which is where NumPy gets its seeds
_originals: list[tuple[object, str, object]] = []


def watch() -> None:
    """Notes each seeding from now until stop_watching()."""
    if _originals:
        return
    seed, setstate, urandom = random.Random.seed, random.Random.setstate, vars(random)[RANDOM_ENTROPY_SOURCE]

    def noted_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        _is_chosen[self] = a is not None

    def noted_setstate(self: random.Random, state: Any) -> None:
        setstate(self, state)
        _is_chosen[self] = True

    def noted_urandom(size: int) -> bytes:
        _entropy.add(int.from_bytes(drawn := urandom(size), "big"))
        return bytes(drawn)

    for owner, name, replacement in [
        (random.Random, "seed", noted_seed),
        (random.Random, "setstate", noted_setstate),
        (random, "seed", MethodType(noted_seed, _GLOBAL)),
        (random, "setstate", MethodType(noted_setstate, _GLOBAL)),
        (random, RANDOM_ENTROPY_SOURCE, noted_urandom),
    ]:
        _originals.append((owner, name, getattr(owner, name)))
        setattr(owner, name, replacement)


def stop_watching() -> None:
    while _originals:
        setattr(*_originals.pop())


def save_chosen_seed() -> Callable[[], None]:
    """Returns what undoes Python's reseeding at a fork, if the program has seeded `random`."""
    state = random.getstate()
    return (lambda: random.setstate(state)) if _is_chosen.get(_GLOBAL) else (lambda: None)


def find_unseeded() -> Callable[[], None]:
    """Returns what reseeds each generator that the system seeded. Searching here spares each rank the search."""
    generators: list[Any] = [generator for generator, is_chosen in _is_chosen.items() if not is_chosen]
    if (torch := sys.modules.get("torch")) and torch.initial_seed() > _LARGEST_CHOSEN_SEED:
        generators.append(torch.default_generator)
    bit_generators = _unseeded_bit_generators()

    def reseed() -> None:
        for generator in generators:
            generator.seed()
        for bits in bit_generators:
            bits.state = type(bits)().state

    return reseed


def _unseeded_bit_generators() -> list[Any]:
    """They are behind NumPy's global functions and each of its Generators."""
    if not (numpy_random := sys.modules.get("numpy.random")):
        return []
    kinds = set(numpy_random.BitGenerator.__subclasses__())
    found = [each for each in gc.get_objects() if type(each) in kinds]
    seeds = [getattr(seed_sequence(bits), "entropy", None) for bits in found]
    return [bits for bits, seed in zip(found, seeds, strict=True) if isinstance(seed, int) and seed in _entropy]
