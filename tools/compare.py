#!/usr/bin/env python3
"""Compare faro with Spark's own shuffle service ("stock"), through Spark's own client.

Both serve the same files in one run, in turn, with the server on one CPU and the client on
another. The table gives medians, with the lowest and highest run. Needs an otherwise idle
machine, 4 GB of disk and about 15 minutes.
"""

import argparse
import json
import re
import shlex
import tempfile
from dataclasses import asdict
from pathlib import Path

from sparklab import SPARK_4, faro_binary
from sparklab.cache import cache_dir
from sparklab.command import run_command
from sparklab.comparison import plot, push, report, rows, usage
from sparklab.comparison.rig import Rig, Variant, progress
from sparklab.comparison.trials import STOCK, Comparison, Plan

ROWS = rows.ROWS + push.ROWS


def positive(text: str) -> float:
    if not 0 < (value := float(text)) < 1e6:
        raise ValueError
    return value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name:13}{row.work}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="rows to run (default: all)")
    add(
        "--faro",
        action="append",
        metavar="'LABEL: [VAR=VALUE]... [PROGRAM] [FLAG]...'",
        help="a faro to measure; repeat it to compare several (default: FARO_BIN, or a new build)",
    )
    add("--no-stock", action="store_true", help="measure faro alone")
    add("--runs", type=int, default=5, help="runs of each server in a row (default: 5)")
    add("--seconds", type=positive, default=2, help="length of a run (default: 2)")
    add("--warm", type=positive, default=30, help="seconds to warm the JVMs (default: 30)")
    add("--rate", type=positive, help="fetches a second for p99 (default: half the slowest's top)")
    add("--dir", type=Path, default=cache_dir(), help="where the data sets go while it runs")
    add("--json", type=Path, metavar="FILE", help="write the table and every run as JSON")
    add("--svg", type=Path, metavar="FILE", help="draw the table")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - {row.name for row in ROWS}:
        parser.error(f"there is no row {min(unknown)}; --help lists them")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    labels = [text.partition(":")[0] for text in arguments.faro or []]
    if len({STOCK, *labels}) <= len(labels) or not all(":" in f for f in arguments.faro or []):
        parser.error("each --faro starts with a label of its own and a colon")
    for path in (arguments.json, arguments.svg):
        if path and not path.parent.is_dir():
            parser.error(f"{path.parent} is not a directory")
    return arguments


def parse_variant(text: str) -> Variant:
    label, _, command = text.partition(":")
    words, env = shlex.split(command), {}
    while words and (assignment := re.fullmatch(r"(\w+)=(.*)", words[0])):
        env[assignment[1]] = assignment[2]
        del words[0]
    names_program = words and not words[0].startswith("-")
    binary = Path(words.pop(0)).resolve() if names_program else faro_binary(release=True)
    return Variant(label, binary, tuple(words), env)


def main() -> None:
    arguments = parse_arguments()
    plan = Plan(
        variants=[parse_variant(text) for text in arguments.faro or ["faro:"]],
        with_stock=not arguments.no_stock,
        runs=arguments.runs,
        seconds=arguments.seconds,
        warm_seconds=arguments.warm,
        rate=arguments.rate,
    )
    chosen = [row for row in ROWS if row.name in arguments.rows or not arguments.rows]
    faros = [variant.label for variant in plan.variants]
    method = (
        f"Spark {SPARK_4}'s client on {usage.machine()}. Median (lowest to highest) of "
        f"{plan.runs} runs of {plan.seconds:g} s, after {plan.warm_seconds:g} s of warming."
    )
    lines: list[report.Line] = []
    samples = {}
    arguments.dir.mkdir(parents=True, exist_ok=True)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="compare-", dir=arguments.dir) as folder,
            Rig(Path(folder).resolve()) as rig,
        ):
            fetches, pushes = Comparison(rig, plan), push.PushComparison(rig, plan)
            for row in chosen:
                comparison = pushes if row in push.ROWS else fetches
                progress(f"{row.name}: {row.work}")
                samples[row.name] = comparison.measure(row)
                lines += [report.summarise(row, g, samples[row.name], faros) for g in row.goals]
    finally:
        # A late failure keeps the rows that were finished.
        if lines:
            print(f"\n{report.markdown(lines)}\n{method}")
            if arguments.json:
                record = {"method": method, "table": list(map(asdict, lines)), "runs": samples}
                arguments.json.write_text(json.dumps(record, indent=1) + "\n")
            if arguments.svg:
                arguments.svg.write_text(plot.svg(lines))


if __name__ == "__main__":
    run_command(main)
