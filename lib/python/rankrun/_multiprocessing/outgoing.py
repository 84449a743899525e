"""Turns an item into a message, which has its values as they are now."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections import Counter
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rankrun import _job, _native
from rankrun._errors import LimitError
from rankrun._loans import Loan, loan_at
from rankrun._multiprocessing import buffers
from rankrun._multiprocessing.buffers import Lease, Piece
from rankrun._multiprocessing.contents import BY_TORCH, COPIED, LEAST_MAPPED_BYTES, Contents
from rankrun._multiprocessing.pickler import ItemPickler
from rankrun._packer.layout import Block, Layout
from rankrun._packer.packing import envelope
from rankrun._workarounds.pickling import next_hook_id

# More would soon fill the socket, and a sender cannot exit until all that it has put is in there.
_MOST_INLINE_BYTES = 4 << 10
# Each lease holds a descriptor, so the copies of a longer backlog wait on the heap.
_MOST_UNSENT_LEASES = 16


def pack_item(item: object, may_reuse: bool = False, least_lent_bytes: int = LEAST_MAPPED_BYTES) -> Outgoing | bytes:
    """An ordinary pickle, if that is all. Readonly views that add up to less than `least_lent_bytes` are copied."""
    pickler = ItemPickler()
    pickler.dump(item)
    if pickler.references.sources or pickler.shared_storages:
        return Outgoing(pickler, may_reuse, least_lent_bytes)
    return pickler.stream.getvalue()


class Outgoing:
    def __init__(self, pickler: ItemPickler, may_reuse: bool, least_lent_bytes: int) -> None:
        self.fds: list[int] = []  # without the lease's
        self.lease: Lease | None = None  # the copies of the private blocks are there, or else inline
        self.inline = bytearray()
        pickler.dump((next_hook_id(), []))
        layout = Layout(pickler.references.sources, (), "")
        self._may_reuse = may_reuse
        self._owners: list[object] = []  # of the descriptors
        self._contents = Contents(
            pickled=envelope(pickler.stream.getvalue(), layout),
            routes={},
            loans=[],
            storage_sizes=[storage.nbytes() for storage in pickler.shared_storages.values()],
            by_torch={},
            buffer=None,
            has_tensors=pickler.has_tensors,
        )
        private = self._lend(layout, least_lent_bytes)
        self._copy([block for block in private.values() if block.device == "cpu"])
        self._copy_on_gpus(layout, {index: block for index, block in private.items() if block.device != "cpu"})
        self.fds += pickler.shared_storages
        self._owners += pickler.shared_storages.values()

    def contents(self) -> bytes:
        return pickle.dumps(tuple(self._contents._replace(buffer=self.lease.terms if self.lease else None)))

    def all_fds(self) -> list[int]:
        return [*self.fds, self.lease.fd] if self.lease else self.fds

    def move_to_buffer(self) -> None:
        """Moves copies that are too large to send inline from the heap to a buffer, if one can be had."""
        if len(self.inline) > _MOST_INLINE_BYTES:
            with contextlib.suppress(LimitError, OSError):
                self.lease = buffers.fill([Piece(_native.address_of(self.inline), len(self.inline))], self._may_reuse)
                assert self.lease.offsets[0] == 0  # so the routes still hold
                self.inline = bytearray()

    def move_inline(self) -> None:
        """Moves the copies from the buffer into the message itself, which then needs one descriptor fewer."""
        if self.lease:
            with open(self.lease.fd, "rb", closefd=False) as buffer:
                routes = self._contents.routes.values()
                self.inline = bytearray(max(offset + nbytes for loan, offset, nbytes in routes if loan == COPIED))
                buffer.readinto(self.inline)
            self.close()

    def close(self) -> None:
        if self.lease:
            self.lease.close()
            self.lease = None

    def _lend(self, layout: Layout, least_bytes: int) -> dict[int, Block]:
        """Routes the blocks that stay where they are, and returns the others by their indices."""
        loans = [loan_at(block.address) for block in layout.blocks]
        if not any(loans):
            return dict(enumerate(layout.blocks))
        totals: Counter[Loan | None] = Counter()
        for loan, block in zip(loans, layout.blocks, strict=True):
            totals[loan] += block.nbytes
        private = {}
        for index, (loan, block) in enumerate(zip(loans, layout.blocks, strict=True)):
            if loan and (loan.terms.policy == "shared" or block.device != "cpu"):
                self._route(block, loan, block.address)
            elif loan and totals[loan] >= least_bytes:
                self._route(block, loan._replace(terms=loan.terms.private()), block.address)
            else:
                private[index] = block
        self._owners += (source.owner for source in layout.sources.values() if source.block not in private)
        return private

    def _route(self, block: Block, loan: Loan, address: int) -> None:
        loans = list(zip(self.fds, self._contents.loans, strict=True))
        if (loan.fd, loan.terms) not in loans:
            loans.append((loan.fd, loan.terms))
            self.fds.append(loan.fd)
            self._contents.loans.append(loan.terms)
        route = (loans.index((loan.fd, loan.terms)), address - loan.address, block.nbytes)
        self._contents.routes[block.names[0]] = route

    def _copy(self, blocks: list[Block]) -> None:
        pieces = [Piece(block.address, block.nbytes) for block in blocks]
        offsets = buffers.place(pieces)
        if offsets[-1] > _MOST_INLINE_BYTES and len(buffers.unsent) < _MOST_UNSENT_LEASES:
            with contextlib.suppress(LimitError, OSError):  # as for lack of descriptors, which the heap does not need
                self.lease = buffers.fill(pieces, self._may_reuse)
                offsets = self.lease.offsets
        if not self.lease:
            try:
                self.inline = bytearray(offsets[-1])
            except MemoryError:
                raise LimitError(f'cannot copy {offsets[-1]:,} bytes of tensors; is "ulimit -v" too low?') from None
            buffers.copy_to(_native.address_of(self.inline), pieces, offsets)
        for block, offset_bytes in zip(blocks, offsets, strict=False):
            self._contents.routes[block.names[0]] = (COPIED, offset_bytes, block.nbytes)

    def _copy_on_gpus(self, layout: Layout, blocks: dict[int, Block]) -> None:
        """A rank has the job's GPU owner hold the copies, which then outlive it. Other processes hold their own."""
        torch: Any = sys.modules.get("torch")
        for device in {block.device for block in layout.blocks if block.device != "cpu"} if torch else ():
            torch.cuda.synchronize(device)
        if blocks and not _job.is_rank():
            for index, storage in layout.gather(blocks).items():
                name, copy = blocks[index].names[0], torch.empty(0, dtype=torch.uint8, device=storage.device)
                self._contents.by_torch[name] = bytes(ForkingPickler.dumps(copy.set_(storage)))
                self._contents.routes[name] = (BY_TORCH, 0, storage.nbytes())
            return
        for ordinal in {block.ordinal for block in blocks.values()}:
            named = {block.names[0]: block for block in blocks.values() if block.ordinal == ordinal}
            specs = [spec for block in named.values() for spec in block.specs(block.address)]
            self._owners.append(bundle := _native.create(specs, "shared", ordinal))
            for name, address, *_ in _native.describe(bundle):
                loan = loan_at(address)
                assert loan
                self._route(named[name], loan._replace(terms=loan.terms.private()), address)
