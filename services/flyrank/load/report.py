"""A load test's steps as a table, and their throughput against latency as a plot."""

import math
from collections.abc import Sequence
from typing import BinaryIO

from flyrank.load.pacing import Step

_COLUMNS = "offered/s", "goodput/s", "p50 ms", "p99 ms", "refused", "in ms", "failed", "MB", "files"
HEADING = "".join(f"{name:>10}" for name in _COLUMNS)
_WIDTH, _HEIGHT = 64, 14
_LAG_SECONDS = 0.25


def row(step: Step) -> str:
    rates = f"{step.offered:,.1f}", f"{step.goodput:,.1f}"
    refusals = f"{step.refused:,}", _milliseconds(step.refusal_p99)
    rest = f"{sum(step.failed.values()):,}", f"{step.memory / 1e6:,.0f}", f"{step.files:,}"
    cells = *rates, _milliseconds(step.p50), _milliseconds(step.p99), *refusals, *rest
    notes = [f"\n    {count:,} failed: {why}" for why, count in list(step.failed.items())[:3]]
    if step.lag > _LAG_SECONDS:
        notes.append(
            f"\n    The sender itself fell {step.lag:.1f} s behind, which the times include."
        )
    return "".join([*(f"{cell:>10}" for cell in cells), *notes])


def summary(steps: Sequence[Step]) -> str:
    peak, sent = max(step.goodput for step in steps), sum(step.sent for step in steps)
    return f"{sent:,} requests; at most {peak:,.1f} answered a second."


def sketch(steps: Sequence[Step]) -> str:
    """For a terminal. Latency rises on a logarithmic scale."""
    points = [
        (step.goodput, math.log10(seconds), mark)
        for step in steps
        for seconds, mark in ((step.p99, "x"), (step.p50, "o"))
        if seconds and step.goodput
    ]
    if not points:
        return ""
    widest = max(goodput for goodput, _, _ in points)
    low = min(level for _, level, _ in points)
    span = max(max(level for _, level, _ in points) - low, 0.5)
    grid = [[" "] * (_WIDTH + 1) for _ in range(_HEIGHT + 1)]
    for goodput, level, mark in points:
        grid[round((level - low) / span * _HEIGHT)][round(goodput / widest * _WIDTH)] = mark
    labels = [
        _milliseconds(10 ** (low + span * n / _HEIGHT)) * (n % 2 == 0) for n in range(len(grid))
    ]
    lines = [
        f"{label:>10} |{''.join(cells)}".rstrip() for label, cells in zip(labels, grid, strict=True)
    ]
    axis = (
        f"{'+':>12}{'-' * (_WIDTH + 1)}\n{0:>13}{'answers a second':^{_WIDTH - 10}}{widest:>10,.0f}"
    )
    return "\n".join([f"{'ms':>10}  o p50, x p99", *reversed(lines), axis])


def plot(steps: Sequence[Step], title: str, file: BinaryIO, kind: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, marker in (("p50", "o"), ("p99", "x")):
        latencies = [1000 * (getattr(step, name) or math.nan) for step in steps]
        axes.plot([step.goodput for step in steps], latencies, marker=marker, label=name)
    axes.set(title=title, xlabel="answers a second", ylabel="milliseconds", yscale="log", xlim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, format=kind, dpi=150)


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1000 * seconds:,.{1 if seconds < 0.1 else 0}f}"
