"""Gives forked ranks the random numbers that they would have had under spawn.

Under spawn, a generator that the program seeded gives every rank the same numbers, and one that the system seeded gives
each its own. A fork copies both kinds, except that Python always reseeds the global generator of `random`. So this
records who seeded each generator before the fork, and restores or reseeds it afterwards.
"""

import gc
import random
import sys
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from rankrun._workarounds.cpython import RANDOM_ENTROPY_SOURCE
from rankrun._workarounds.startup import seed_sequence

_GLOBAL: random.Random = random.seed.__self__  # type: ignore[attr-defined]
_LARGEST_USER_SEED = 2**32  # torch does not record who seeded it, but a seed from the system has 64 bits

_is_user_seeded: weakref.WeakKeyDictionary[random.Random, bool] = weakref.WeakKeyDictionary()
_entropy: set[int] = set()  # the random numbers drawn from the system; NumPy takes its default seeds from there
_originals: list[tuple[object, str, object]] = []


def watch() -> None:
    """Patches `random` to record each seeding, until stop_watching()."""
    if _originals:
        return
    seed, setstate, urandom = random.Random.seed, random.Random.setstate, vars(random)[RANDOM_ENTROPY_SOURCE]

    def recording_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        _is_user_seeded[self] = a is not None

    def recording_setstate(self: random.Random, state: Any) -> None:
        setstate(self, state)
        _is_user_seeded[self] = True

    def recording_urandom(size: int) -> bytes:
        _entropy.add(int.from_bytes(drawn := urandom(size), "big"))
        return bytes(drawn)

    for owner, name, replacement in [
        (random.Random, "seed", recording_seed),
        (random.Random, "setstate", recording_setstate),
        (random, "seed", MethodType(recording_seed, _GLOBAL)),
        (random, "setstate", MethodType(recording_setstate, _GLOBAL)),
        (random, RANDOM_ENTROPY_SOURCE, recording_urandom),
    ]:
        _originals.append((owner, name, getattr(owner, name)))
        setattr(owner, name, replacement)


def stop_watching() -> None:
    while _originals:
        setattr(*_originals.pop())


def save_user_seed() -> Callable[[], None]:
    """Returns a function that undoes Python's reseeding after a fork, if the program has seeded `random`."""
    state = random.getstate()
    return (lambda: random.setstate(state)) if _is_user_seeded.get(_GLOBAL) else (lambda: None)


def find_unseeded() -> Callable[[], None]:
    """Returns a function that reseeds each generator that the system seeded. The search runs once, before the fork."""
    generators: list[Any] = [generator for generator, by_user in _is_user_seeded.items() if not by_user]
    if (torch := sys.modules.get("torch")) and torch.initial_seed() > _LARGEST_USER_SEED:
        generators.append(torch.default_generator)
    bit_generators = _unseeded_bit_generators()

    def reseed() -> None:
        for generator in generators:
            generator.seed()
        for bits in bit_generators:
            bits.state = type(bits)().state

    return reseed


def _unseeded_bit_generators() -> list[Any]:
    """NumPy's bit generators that the system seeded. Its global functions have one, and so does each Generator."""
    if not (numpy_random := sys.modules.get("numpy.random")):
        return []
    kinds = set(numpy_random.BitGenerator.__subclasses__())
    found = [each for each in gc.get_objects() if type(each) in kinds]
    seeds = [getattr(seed_sequence(bits), "entropy", None) for bits in found]
    return [bits for bits, seed in zip(found, seeds, strict=True) if isinstance(seed, int) and seed in _entropy]
