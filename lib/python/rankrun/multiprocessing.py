"""Contexts of `multiprocessing` in which tensors and arrays travel safely. They need no launcher.

loader = DataLoader(data, num_workers=8, multiprocessing_context=rankrun.multiprocessing.get_context("fork"))
rankrun.multiprocessing.install()  # or once, for loaders that Trainer and Lightning make
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankrun._multiprocessing.context import Context

__all__ = ["get_context", "install"]


def get_context(method: str | None = None) -> Context:
    """The context for "fork", "spawn" or "forkserver"; with None, for multiprocessing's present default."""
    from rankrun._multiprocessing.context import context_for  # late, since most ranks do not need it

    return context_for(method)


def install() -> None:
    """Makes every DataLoader in this process use these contexts, with the start method that it would have had."""
    from rankrun._multiprocessing.context import replace_context
    from rankrun._workarounds.data_loader import replace_loader_contexts

    replace_loader_contexts(replace_context)
