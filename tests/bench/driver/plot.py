"""Draws how many times better or worse rankrun is than the best peer."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from .results import TIMES, Row

WIN_COLOUR = "#2b7bba"
LOSS_COLOUR = "#d9822b"


def draw(rows: Sequence[Row], machines: Sequence[str], path: Path) -> None:
    real = [row for row in rows if not row.peer.startswith("rankrun") and "simulated" not in row.work]
    bars = [(row, ratio) for row in real if (ratio := row.ratio())]
    figure = Figure(figsize=(11, 1.2 + 0.22 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (row, ratio) in enumerate(bars):
        axes.barh(place, ratio - 1, left=1, height=0.7, color=WIN_COLOUR if ratio >= 1 else LOSS_COLOUR)
        axes.text(1.01, place, row.ratio_text(), transform=axes.get_yaxis_transform(), va="center", fontsize=8)

    axes.set_yticks(range(len(bars)), [f"{row.work} · {row.peer}".replace("`", "") for row, _ in bars], fontsize=8)
    axes.set_ylim(len(bars), -1)
    axes.set_xscale("log")
    axes.set_xlim(left=min([1, *(ratio for _, ratio in bars)]) / 2.5)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{TIMES}"))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("the peer's cost over rankrun's", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("\n".join(machines), fontsize=9)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rankrun"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
