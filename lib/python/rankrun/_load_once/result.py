"""Puts what `build` returned in the store, and takes it out again in each rank."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rankrun import _registry
from rankrun._bundle import Bundle
from rankrun._job import Job
from rankrun._load_once import generators, store
from rankrun._load_once.freezing import check_patterns, freeze
from rankrun._load_once.store import Flag
from rankrun._packer import SameProgram, pack, tensor_names, unpack
from rankrun._packer.spans import span_of_storage
from rankrun._rules import Rule
from rankrun._workarounds.heap import give_back

# A result is two bundles, since NumPy's arrays cannot follow a rank to its GPU.
_PARTS = {"tensors": Flag.NONE, "arrays": Flag.ON_HOST}


class Receipt(NamedTuple):
    """All that a rank needs to take a result out of the store."""

    key: str
    pickled: bytes
    advance: generators.Advance


class Built(NamedTuple):
    """A result that only the builder has yet."""

    receipt: Receipt
    bundles: tuple[Bundle, Bundle]

    def publish(self, rules: Sequence[Rule], flags: Flag, on_published: Callable[[str], None]) -> None:
        check_patterns(rules, [name for bundle in self.bundles for name in bundle])
        for (part, own_flags), bundle in zip(_PARTS.items(), self.bundles, strict=True):
            # The launcher refuses a rule that matches nothing in the bundle.
            policies = [rule.text for rule in rules if bundle and rule.matches(bundle)]
            key = f"{self.receipt.key}/{part}"
            store.publish(key, bundle, policies, flags | own_flags)
            on_published(key)


def run_build(program: SameProgram, name: str | None, states: generators.States) -> Built:
    """Copies the result into bundles, and frees it: the launcher may make a second copy, which must not be a third."""
    value = program.build()
    advance = generators.Advance(states, generators.read_states())
    packed = pack(value, names=tensor_names(value, name), same_program=program)
    built = Built(Receipt(f"load_once/{os.urandom(8).hex()}", packed.pickled, advance), packed.layout.make_bundles())
    originals = {span.address: source.owner for span, source in packed.layout.sources.items()}
    del value, packed
    give_back(originals)
    return built


def take(job: Job, receipt: Receipt, program: SameProgram, states: generators.States) -> Any:
    bundles = [store.lookup(job, f"{receipt.key}/{part}", 0) for part in _PARTS]
    unpacked = unpack(receipt.pickled, ChainMap(*map(dict, bundles)), same_program=program)
    for bundle in bundles:
        _registry.register(bundle)
    if readonly := {span_of_storage(view.storage) for view in unpacked.storages if view.block.policy == "readonly"}:
        freeze(unpacked.objects, readonly.__contains__)
    receipt.advance.follow(states)
    return unpacked.value
