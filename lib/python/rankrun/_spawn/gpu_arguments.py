"""Takes the arguments that are on GPUs to the ranks without leaving those GPUs.

The caller copies them into a readonly bundle on each GPU, which a rank maps or clones, and those that a rank may share
into a shared bundle, which the caller reads after the job. The job's model has an empty tensor in the place of each, so
it is still the launcher that gives them their policies.
"""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rankrun import _native
from rankrun._bundle import Bundle
from rankrun._errors import Error, LimitError
from rankrun._loans import Terms, loan_at
from rankrun._packer.layout import Block, Layout
from rankrun._registry import register
from rankrun._rules import Rule, parse_rules
from rankrun._tensor import Tensor

_CONTEXT_BYTES = 600 << 20  # the most GPU memory that a rank's CUDA context takes


class Offer(NamedTuple):
    """One of the caller's bundles, as the ranks are told of it. Its descriptor travels separately."""

    terms: Terms
    blocks: list[Block]


class Staged:
    """The caller's side. If a GPU has no room for the copies beside the ranks' own, or cannot share, this is empty."""

    def __init__(self, layout: Layout, policies: Sequence[str], nprocs: int) -> None:
        self._nprocs = nprocs
        self.offers: list[Offer] = []
        self.fds: list[int] = []  # one for each offer, open until end_offers()
        self.shared: dict[str, Tensor] = {}  # by each block's names
        self._bundles: list[Bundle] = []
        try:
            for device, blocks in _by_gpu(layout.blocks).items():
                self._stage(device, blocks, parse_rules(policies))
        except Error:  # they go through the host, and it is the launcher that explains a bad policy
            self.offers, self.fds, self.shared, self._bundles = [], [], {}, []
        self.devices = {offer.blocks[0].device for offer in self.offers}

    def _stage(self, device: str, blocks: list[Block], rules: Sequence[Rule]) -> None:
        shared, unshared, needed_bytes = [], [], self._nprocs * _CONTEXT_BYTES
        for block in blocks:
            own = [rule for rule in rules if rule.matches(block.names)]
            policies = {rule.policy for rule in own} | ({"cow"} if all(rule.ranks for rule in own) else set())
            if "shared" in policies:
                shared.append(block)
            if policies != {"shared"}:
                unshared.append(block)
            needed_bytes += self._nprocs * block.nbytes if policies & {"cow", "clone"} else 0
        cuda = sys.modules["torch"].cuda
        cuda.synchronize(device)
        if needed_bytes + sum(block.nbytes for block in shared + unshared) > cuda.mem_get_info(device)[0]:
            raise LimitError(f"{device} has no room for another copy")
        if unshared:
            self._offer(unshared, "readonly")
        if shared:
            self.shared |= self._offer(shared, "shared")

    def _offer(self, blocks: list[Block], policy: str) -> Bundle:
        specs = [spec for block in blocks for spec in block.specs(block.address)]
        bundle = Bundle._wrap(_native.create(specs, policy, blocks[0].ordinal))
        loan = loan_at(bundle[blocks[0].names[0]]._address)
        assert loan is not None
        self._bundles.append(bundle)
        self.offers.append(Offer(loan.terms, blocks))
        self.fds.append(loan.fd)
        return bundle

    def end_offers(self) -> None:
        """Once the descriptors have been sent, a readonly bundle lives only as long as a rank needs it."""
        self._bundles.clear()


def take(offers: Sequence[Offer], fds: Sequence[int], model: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In a rank: each block that was offered, under its policy in the model. This closes the descriptors."""
    taken: dict[str, Tensor] = {}
    for offer, fd in zip(offers, fds, strict=True):
        for bundle, blocks in _open(offer, fd, model):
            register(bundle)
            taken |= {block.names[0]: bundle[block.names[0]] for block in blocks}
        os.close(fd)
    return taken


def _open(offer: Offer, fd: int, model: Mapping[str, Tensor]) -> Iterator[tuple[Bundle, list[Block]]]:
    wanted = defaultdict(list)
    for block in offer.blocks:
        if ((policy := model[block.names[0]].policy) == "shared") == (offer.terms.policy == "shared"):
            wanted[policy].append(block)
    if not wanted:
        return
    lent = Bundle._wrap(_native.borrow(fd, offer.terms, [spec for block in offer.blocks for spec in block.specs()]))
    for policy, blocks in wanted.items():
        if policy == offer.terms.policy:
            yield lent, blocks
        else:
            originals = [lent[block.names[0]] for block in blocks]
            specs = [spec for block, at in zip(blocks, originals, strict=True) for spec in block.specs(at._address)]
            yield Bundle._wrap(_native.create(specs, policy, originals[0]._ordinal)), blocks


def _by_gpu(blocks: Iterable[Block]) -> dict[str, list[Block]]:
    found = defaultdict(list)
    for block in blocks:
        if block.device != "cpu":
            found[block.device].append(block)
    return found
