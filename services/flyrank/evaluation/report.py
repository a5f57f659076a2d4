"""A study's findings, as Markdown, JSON and plots."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
from matplotlib.figure import Figure
from msgspec import Struct

from flyrank.core import files
from flyrank.core.text import printable

Cell = str | int | float | None
Series = dict[str, tuple[Sequence[float], Sequence[float]]]


class Table(Struct):
    title: str
    columns: list[str]
    rows: list[list[Cell]]

    def markdown(self) -> str:
        lines = [[*map(_shown, self.columns)], *([*map(_shown, row)] for row in self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = (
            "| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines
        )
        return "\n".join([f"## {self.title}", "", *body, ""])


class Panel(Struct):
    title: str
    x: str
    y: str
    series: Series
    log_x: bool = False
    log_y: bool = False


class Findings(Struct):
    about: str
    tables: list[Table]
    plots: dict[str, list[Panel]] = {}
    notes: list[str] = []

    def markdown(self) -> str:
        notes = [printable(note) for note in self.notes]
        return "\n".join([printable(self.about), "", *map(Table.markdown, self.tables), *notes])

    def write(self, folder: Path, study: str) -> None:
        files.replace(folder / f"{study}.md", self.markdown().encode() + b"\n")
        files.replace(folder / f"{study}.json", msgspec.json.encode(self))
        for name, panels in self.plots.items():
            with files.replacing(folder / f"{name}.png") as file:
                _draw(panels).savefig(file, format="png", dpi=110)


def _shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return (
            printable(cell)
            .translate({ord(each): f"\\{each}" for each in "|<\\"})
            .replace("](", "]\\(")
        )
    if cell is None:
        return ""
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:,.3f}"


def _draw(panels: list[Panel]) -> Figure:
    across = len(panels) if len(panels) < 4 else 3 if len(panels) % 3 == 0 else 4
    down, names = (
        math.ceil(len(panels) / across),
        [*dict.fromkeys(n for p in panels for n in p.series)],
    )
    figure = Figure(figsize=(max(3.6 * across, 8), 2.8 * down + 1.2), layout="constrained")
    lines = {}
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number, xlabel=panel.x, ylabel=panel.y)
        axes.set_title(panel.title, parse_math=False)
        axes.set(
            xscale="log" if panel.log_x else "linear", yscale="log" if panel.log_y else "linear"
        )
        axes.grid(alpha=0.3)
        for name, (xs, ys) in panel.series.items():
            dashes, colour = divmod(names.index(name), 10)
            style = {"color": f"C{colour}", "linestyle": ("-", "--", ":")[dashes % 3]}
            (lines[name],) = axes.plot(xs, ys, marker="." if len(xs) < 30 else "", **style)
    labels = [name.replace("$", r"\$") for name in lines]
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=min(across, 3))
    return figure
