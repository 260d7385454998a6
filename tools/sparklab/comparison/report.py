"""Samples, boiled down to the lines of a table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .rows import Goal, Row
from .trials import STOCK, Samples, baseline_of


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    def __str__(self) -> str:
        if number(self.low) == number(self.high):
            return number(self.median)
        return f"{number(self.median)} ({number(self.low)} to {number(self.high)})"


@dataclass(frozen=True)
class Line:
    row: str
    work: str
    figure: str
    target: str
    values: dict[str, Spread]
    outcomes: dict[str, str]
    """For each faro, how it compares with what the target names."""
    met: dict[str, bool]
    """For each faro that could be judged, whether its median meets the target."""


def number(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def summarise(row: Row, goal: Goal, samples: Samples, faros: Sequence[str]) -> Line:
    """A server that has no such figure is left out of the line."""
    key = goal.figure.key
    figures = {label: [run[key] for run in runs if key in run] for label, runs in samples.items()}
    values = {label: _spread(found) for label, found in figures.items() if found}
    if goal.figure.of_baseline:
        baselines = {s: values[baseline_of(s)] for s in values if baseline_of(s) in values}
        values = values | baselines if baselines else {}
    outcomes, met = dict.fromkeys(faros, ""), {}
    for label in filter(values.__contains__, faros):
        own, notes = values[label].median, []
        if STOCK in values and min(own, stock := values[STOCK].median) > 0:
            gain = own / stock if goal.figure.more_is_better else stock / own
            notes.append(f"{number(gain)}x")
            if goal.times is not None:
                met[label] = gain >= goal.times
        if goal.under is not None:
            met[label] = own < goal.under
        if goal.over is not None:
            met[label] = own >= goal.over
        if goal.within is not None:
            excess = own / values[baseline_of(label)].median - 1
            notes.append(f"{excess:+.0%} on its baseline")
            met[label] = excess <= goal.within
        outcomes[label] = ", ".join(notes)
    shown = {label: values[label] for label in (STOCK, *faros) if label in values}
    return Line(row.name, row.work, goal.figure.label, _target(goal), shown, outcomes, met)


def markdown(lines: Sequence[Line]) -> str:
    faros = list(lines[0].outcomes)
    gains = [f"Gain, {label}" for label in faros] if len(faros) > 1 else ["Gain"] * len(faros)
    servers = [STOCK] * any(STOCK in line.values for line in lines) + faros
    header = ["Work", "Figure", *servers, *gains, "Target"]
    table = [header, ["---"] * len(header)]
    for line, previous in zip(lines, [None, *lines], strict=False):
        work = "" if previous and previous.row == line.row else line.work
        verdicts = ", ".join("met" if met else "**missed**" for met in line.met.values())
        target = f"{line.target}: {verdicts}" if verdicts else line.target
        values = (str(line.values.get(server, "-")) for server in servers)
        table.append([work, line.figure, *values, *line.outcomes.values(), target])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)


def _spread(values: Sequence[float]) -> Spread:
    return Spread(statistics.median(values), min(values), max(values))


def _target(goal: Goal) -> str:
    if goal.times is not None:
        return f"{goal.times:g}x"
    if goal.under is not None:
        return f"under {goal.under:g}"
    if goal.over is not None:
        return f"at least {goal.over:g}"
    return "" if goal.within is None else f"within {goal.within:.0%}"
