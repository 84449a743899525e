"""What a packer and its unpackers have in common when they are ranks of one program."""

from __future__ import annotations

from collections.abc import Callable


class SameProgram:
    """Says that each process has the same script, and its own `build`. Every rank makes one before `build` runs."""

    def __init__(self, build: Callable[[], object]) -> None:
        self.build = build
