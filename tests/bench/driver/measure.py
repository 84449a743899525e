"""Runs contenders in turn, and reduces their samples to figures."""

import itertools
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .results import Figure, Row

T = TypeVar("T")

# One run of one contender. It returns (name, sample) pairs, having checked the run's results.
Trial = Callable[[], list[tuple[str, float]]]


class TrialError(Exception):
    """A run failed, or gave a wrong result."""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise TrialError(complaint)


@dataclass(frozen=True)
class Options:
    chosen_repeats: int | None
    is_smoke: bool

    def repeats(self, default: int) -> int:
        return self.chosen_repeats or self.size(default, smoke=0)

    def size(self, full: T, smoke: T) -> T:
        return smoke if self.is_smoke else full


Section = Callable[[Options], Iterator[Row]]


def race(trials: Sequence[Trial], repeats: int, slow: Collection[Trial] = ()) -> dict[str, Figure]:
    """Runs the trials in turn, for a warm-up round and `repeats` more, of which the `slow` ones run a tenth, or two.

    Each name's first sample is its warm-up. A trial that fails is reported, and leaves no figures.
    """
    samples: dict[Trial, list[tuple[str, float]]] = {trial: [] for trial in trials}
    for round_number in range(1 + repeats):
        for trial in list(samples):
            if trial in slow and round_number > max(2, repeats // 10):
                continue
            try:
                samples[trial] += trial()
            except (TrialError, ValueError, IndexError) as error:  # the last two, from output of the wrong form
                print(f"A run failed: {error}", file=sys.stderr)
                del samples[trial]

    by_name = defaultdict(list)
    for pairs in samples.values():
        for name, sample in pairs:
            by_name[name].append(sample)
    return {name: _figure(*values) for name, values in by_name.items()}


def _figure(first: float, *others: float) -> Figure:
    return Figure(statistics.median(others), first) if others else Figure(first)


def rehearsed(trial: Trial, twice: Trial | None = None) -> Trial:
    """After its first run, the trial is run twice in a row (by `twice`, if given), and the second counts.

    Otherwise it would be at the mercy of the one before it: a long one empties the processor's caches, and meanwhile a
    virtual machine gives idle memory back to its host, for which whoever next touches it pays.
    """

    def run_twice() -> list[tuple[str, float]]:
        trial()
        return trial()

    runs = itertools.chain([trial], itertools.repeat(twice or run_twice))
    return lambda: next(runs)()


def best(figures: Mapping[str, Figure], names: Sequence[str]) -> Figure | None:
    """The lowest of a peer's figures under several settings."""
    if not all(name in figures for name in names):
        return None
    return min((figures[name] for name in names), key=lambda figure: figure.median)
