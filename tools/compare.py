#!/usr/bin/env python3
"""Compare faro with Spark's own shuffle service ("stock"), through Spark's own client.

Both serve the same files in one run, in turn, with the server on one CPU and the client on
another. As root, the two sides are network namespaces on a veth pair; otherwise they use loopback.
The group "floor" adds a server that does nothing but what the protocol needs (benches/floor).
The groups "capped" and "sql" need root, for loop devices and control groups. The table gives
medians, with the lowest and highest run. Needs an otherwise idle machine, 25 GB of disk and, for
every row, about 40 minutes.
"""

import argparse
import json
import os
import re
import resource
import shlex
import tempfile
from dataclasses import asdict
from pathlib import Path

from sparklab import SPARK_4, faro_binary
from sparklab.cache import ToolError, cache_dir
from sparklab.command import run_command
from sparklab.comparison import (
    capped,
    crowds,
    floor,
    plot,
    push,
    report,
    rows,
    sql,
    usage,
    volumes,
    wide,
)
from sparklab.comparison.floor_server import WAYS, floor_binary
from sparklab.comparison.rig import Rig, Variant, progress
from sparklab.comparison.rows import Row
from sparklab.comparison.trials import FLOOR, STOCK, Comparison, Plan

# Each group has a name that picks all of it. Each row is listed with the class that measures it.
GROUPS: dict[str, dict[Row, type[Comparison]]] = {
    "floor": dict.fromkeys(floor.ROWS, floor.FloorComparison),
    "worker": dict.fromkeys(rows.WORKER_ROWS, Comparison)
    | dict.fromkeys(crowds.ROWS, crowds.CrowdComparison),
    "capped": dict.fromkeys(capped.ROWS, capped.CappedComparison),
    "cached": dict.fromkeys(rows.READ_AHEAD_COST_ROWS, Comparison)
    | {wide.ROW: wide.WideComparison},
    "sql": dict.fromkeys(sql.ROWS, sql.SqlComparison),
    "other": dict.fromkeys(rows.OTHER_ROWS, Comparison),
    "merging": dict.fromkeys(push.ROWS, push.PushComparison),
}

QUICK = {"stock": False, "epoll": False, "runs": 5, "seconds": 1, "warm": 10}


def positive(text: str) -> float:
    if not 0 < (value := float(text)) < 1e6:
        raise ValueError
    return value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(
            f"rows of the group {name}:\n" + "".join(f"  {r.name:13}{r.work}\n" for r in group)
            for name, group in GROUPS.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="rows, or groups of them, to run (default: all)")
    add(
        "--faro",
        action="append",
        metavar="'LABEL: [VAR=VALUE]... [PROGRAM] [FLAG]...'",
        help="a faro to measure; repeat it to compare several (default: FARO_BIN, or a new build)",
    )
    switch = argparse.BooleanOptionalAction
    add("--stock", action=switch, default=True, help="measure stock too (default: yes)")
    add(
        "--epoll",
        action=switch,
        default=True,
        help="give the floor's rows an epoll column (default: yes)",
    )
    add("--floor-way", choices=WAYS, help="how the floor sends (default: by the block's size)")
    add(
        "--quick",
        action="store_true",
        help="change the defaults to --no-stock --no-epoll --runs 5 --seconds 1 --warm 10",
    )
    add("--loopback", action="store_true", help="use loopback even as root")
    add("--runs", type=int, default=3, help="runs of each server in a row (default: 3)")
    add("--seconds", type=positive, default=2, help="length of a run (default: 2)")
    add("--warm", type=positive, default=30, help="seconds to warm the JVMs (default: 30)")
    add("--scale", type=positive, default=1, help="share of each row's maps to use (default: 1)")
    add("--rate", type=positive, help="fetches a second for p99 (default: half the slowest's top)")
    add("--dir", type=Path, default=cache_dir(), help="where the data sets go while it runs")
    add("--json", type=Path, metavar="FILE", help="write the table and every run as JSON")
    add("--svg", type=Path, metavar="FILE", help="draw the table")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    arguments = parser.parse_args()
    names = {row.name for group in GROUPS.values() for row in group}
    if unknown := set(arguments.rows) - names - set(GROUPS):
        parser.error(f"there is no row {min(unknown)}; --help lists them")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    labels = [text.partition(":")[0] for text in arguments.faro or []]
    if len({STOCK, FLOOR, *labels}) < len(labels) + 2 or not all(
        ":" in f for f in arguments.faro or []
    ):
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


def choose_rows(arguments: argparse.Namespace) -> dict[Row, type[Comparison]]:
    chosen = {
        row.scaled(arguments.scale): kind
        for name, group in GROUPS.items()
        for row, kind in group.items()
        if {name, row.name}.intersection(arguments.rows or GROUPS)
    }
    on_volumes = [row for row in chosen if isinstance(row.trial, capped.Stage)]
    if on_volumes and not volumes.keep_mounts_private():
        if arguments.rows:
            raise ToolError(f"the row {on_volumes[0].name} needs root, to make a capped disk")
        progress("The rows on a capped disk are left out, because they need root.")
        chosen = {row: kind for row, kind in chosen.items() if row not in on_volumes}
    if not arguments.rows and (arguments.loopback or os.geteuid() != 0):
        progress("The row on a capped link is left out, because it needs the veth pair.")
        chosen = {row: kind for row, kind in chosen.items() if not row.trial.link_mbit}
    return chosen


def main() -> None:
    arguments = parse_arguments()
    chosen = choose_rows(arguments)
    plan = Plan(
        variants=[parse_variant(text) for text in arguments.faro or ["faro:"]],
        with_stock=arguments.stock,
        with_epoll=arguments.epoll,
        floor_way=arguments.floor_way,
        runs=arguments.runs,
        seconds=arguments.seconds,
        warm_seconds=arguments.warm,
        rate=arguments.rate,
    )
    faros = [variant.label for variant in plan.variants]
    # Now, since nothing can be fetched from inside the network namespace.
    for helper in ("load", "stock"):
        SPARK_4.helper(helper)
    if floor.FloorComparison in chosen.values():
        floor_binary()
    # A thousand connections pass the usual soft limit, here and in the floor.
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    lines: list[report.Line] = []
    samples = {}
    arguments.dir.mkdir(parents=True, exist_ok=True)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="compare-", dir=arguments.dir) as folder,
            Rig(Path(folder).resolve(), on_loopback=arguments.loopback) as rig,
        ):
            method = (
                f"Spark {SPARK_4} on {usage.machine()}, over {rig.link.description}. "
                f"Median (lowest to highest) of {plan.runs} runs. A timed run lasts "
                f"{plan.seconds:g} s, after {plan.warm_seconds:g} s of warming."
            )
            if any(row.trial.kind == "job" for row in chosen):
                method += " Spark jobs share the service's host, and reach it over loopback."
            if arguments.scale != 1:
                method += f" Each row has {arguments.scale:g} times its maps."
            progress(method)
            comparisons = {kind: kind(rig, plan) for kind in chosen.values()}
            for row, kind in chosen.items():
                progress(f"{row.name}: {row.work}")
                samples[row.name] = comparisons[kind].measure(row)
                summary = (report.summarise(row, g, samples[row.name], faros) for g in row.goals)
                lines += [line for line in summary if line.values]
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
