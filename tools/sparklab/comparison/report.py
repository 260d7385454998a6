"""Samples, boiled down to the lines of a table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .rows import Goal, Row
from .trials import FLOOR, STOCK, Samples, baseline_of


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
    floors: dict[str, float]
    """For each faro, its median over the floor's."""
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
    outcomes, floors, met = dict.fromkeys(faros, ""), {}, {}
    for label in filter(values.__contains__, faros):
        own, notes = values[label].median, []
        if STOCK in values and min(own, stock := values[STOCK].median) > 0:
            gain = own / stock if goal.figure.more_is_better else stock / own
            notes.append(f"{number(gain)}x")
            if goal.times is not None:
                met[label] = gain >= goal.times
        if FLOOR in values and values[FLOOR].median > 0:
            floors[label] = own / values[FLOOR].median
            if goal.floors is not None:
                met[label] = floors[label] <= goal.floors
        if goal.under is not None:
            met[label] = own < goal.under
        if goal.over is not None:
            met[label] = own >= goal.over
        if goal.within is not None:
            excess = own / values[baseline_of(label)].median - 1
            notes.append(f"{excess:+.0%} on {row.baseline_column or 'its baseline'}")
            met[label] = excess <= goal.within
        outcomes[label] = ", ".join(notes)
    shown = {label: values[label] for label in (STOCK, FLOOR, *faros) if label in values}
    for label in faros:
        if row.baseline_column and baseline_of(label) in values:
            shown[f"{label}, {row.baseline_column}"] = values[baseline_of(label)]
    target = _target(goal, row.baseline_column or "its baseline")
    return Line(row.name, row.work, goal.figure.label, target, shown, outcomes, floors, met)


def servers_in(lines: Sequence[Line]) -> list[str]:
    """Those that have a figure: stock, the floor, each faro, and then the baselines."""
    found = [label for line in lines for label in line.values]
    return [s for s in dict.fromkeys([STOCK, FLOOR, *lines[0].outcomes, *found]) if s in found]


def markdown(lines: Sequence[Line]) -> str:
    faros, servers = list(lines[0].outcomes), servers_in(lines)
    with_gain = [faro for faro in faros if any(line.outcomes[faro] for line in lines)]
    with_floor = [faro for faro in faros if any(faro in line.floors for line in lines)]

    def titles(title: str, labels: Sequence[str]) -> list[str]:
        return [f"{title}, {label}" if len(faros) > 1 else title for label in labels]

    ratios = [*titles("Gain", with_gain), *titles("Times the floor", with_floor)]
    header = ["Work", "Figure", *servers, *ratios, "Target"]
    table = [header, ["---"] * len(header)]
    for line, previous in zip(lines, [None, *lines], strict=False):
        work = "" if previous and previous.row == line.row else line.work
        verdicts = ", ".join("met" if met else "**missed**" for met in line.met.values())
        target = f"{line.target}: {verdicts}" if verdicts else line.target
        values = (str(line.values.get(server, "-")) for server in servers)
        gains = (line.outcomes[faro] for faro in with_gain)
        floors = (f"{line.floors[faro]:.2f}" if faro in line.floors else "" for faro in with_floor)
        table.append([work, line.figure, *values, *gains, *floors, target])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in table)


def _spread(values: Sequence[float]) -> Spread:
    return Spread(statistics.median(values), min(values), max(values))


def _target(goal: Goal, baseline: str) -> str:
    if goal.times is not None:
        return f"{goal.times:g}x"
    if goal.under is not None:
        return f"under {goal.under:g}"
    if goal.over is not None:
        return f"at least {goal.over:g}"
    if goal.floors is not None:
        return f"at most {goal.floors:g} times the floor"
    if goal.within is not None and goal.within < 0:
        return f"{-goal.within:.0%} under {baseline}"
    return "" if goal.within is None else f"within {goal.within:.0%}"
