"""How torch passes on a storage that it has moved to shared memory, on every tested version."""

from __future__ import annotations

import os
from typing import Any

from rankrun._workarounds.versions import torch_passes


class _Duplicate:
    """A descriptor as torch's unpickling takes it, and then closes it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def detach(self) -> int:
        return os.dup(self._fd)


def _can_pass_by_descriptor(torch: Any) -> bool:
    storage = torch.UntypedStorage(1, device="cpu")
    return bool(storage_from_descriptor(*storage._share_fd_cpu_()).is_shared())


def descriptor_of(storage: Any) -> int | None:
    """The descriptor that a shared storage holds. None if torch's own reducer must pass it."""
    import torch.multiprocessing

    uses_descriptors = torch.multiprocessing.get_sharing_strategy() == "file_descriptor"  # type: ignore[no-untyped-call]
    return storage._share_fd_cpu_()[0] if uses_descriptors and torch_passes(_can_pass_by_descriptor) else None


def storage_from_descriptor(fd: int, nbytes: int) -> Any:
    """It is the same storage each time that the memory arrives. The caller closes `fd`."""
    import torch
    from torch.multiprocessing.reductions import rebuild_storage_fd

    return rebuild_storage_fd(torch.UntypedStorage, _Duplicate(fd), nbytes)  # type: ignore[no-untyped-call]
