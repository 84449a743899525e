"""Figures and the rows of the table, and their forms as Markdown and JSON."""

from __future__ import annotations

import json
import os
import platform
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

Unit = Literal["s", "B"]

MIB = 2**20
TABLE_HEAD = "| work | rankrun | best peer | its figure | ratio | other peers |\n|---|--:|---|--:|---|---|"
TIMES = "\N{MULTIPLICATION SIGN}"

_SCALES: dict[Unit, list[tuple[float, str]]] = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "B": [(2**30, "GiB"), (MIB, "MiB"), (2**10, "KiB"), (1, "B")],
}


def amount(value: float, unit: Unit) -> str:
    scale, name = next((step for step in _SCALES[unit] if value >= step[0]), _SCALES[unit][-1])
    return f"{number(value / scale)} {name}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    median: float
    first: float | None = None

    def text(self, unit: Unit) -> str:
        return amount(self.median, unit) + (f" ({amount(self.first, unit)})" if self.first is not None else "")


@dataclass(frozen=True)
class Row:
    """A figure is None if its runs failed. The peer may be rankrun itself, given less work."""

    work: str
    ours: Figure | None
    peer: str
    theirs: Figure | None
    unit: Unit = "s"

    def has_failed(self) -> bool:
        return self.ours is None or self.theirs is None

    def ratio(self) -> float | None:
        """Above 1 where rankrun wins."""
        return self.theirs.median / self.ours.median if self.ours and self.theirs else None

    def ratio_text(self) -> str:
        ratio = self.ratio()
        if ratio is None:
            return ""
        better, worse = ("faster", "slower") if self.unit == "s" else ("less", "more")
        return f"{number(ratio)}{TIMES} {better}" if ratio >= 1 else f"{number(1 / ratio)}{TIMES} {worse}"

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Row:
        kinds = {"ours": Figure, "theirs": Figure}
        return Row(**fields | {name: kind(**fields[name]) for name, kind in kinds.items() if fields[name]})


def by_work(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of each work, from the best peer to the worst."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.work, []).append(row)
    return [sorted(group, key=lambda row: row.ratio() or 0) for group in groups.values()]


def markdown(group: list[Row]) -> str:
    best, *others = group
    ours, theirs = (figure.text(best.unit) if figure else "failed" for figure in (best.ours, best.theirs))
    rest = "; ".join(f"{row.peer} {amount(row.theirs.median, row.unit) if row.theirs else 'failed'}" for row in others)
    return f"| {' | '.join([best.work, ours, best.peer, theirs, best.ratio_text(), rest])} |"


@dataclass
class Results:
    machines: list[str] = field(default_factory=list)
    sections: dict[str, list[Row]] = field(default_factory=dict)

    def add_machine(self, description: str) -> None:
        if description not in self.machines:
            self.machines.append(description)

    def merge(self, path: Path) -> None:
        saved = json.loads(path.read_text())
        for description in saved["machines"]:
            self.add_machine(description)
        for name, rows in saved["sections"].items():
            self.sections[name] = [Row.from_json(row) for row in rows]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
        f"{amount(memory_bytes, 'B')}, Linux {platform.release().partition('-')[0]}, "
        f"torch {version('torch')}, safetensors {version('safetensors')}"
    )
