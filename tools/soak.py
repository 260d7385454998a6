#!/usr/bin/env python3
"""Put faro through crashes, takeovers, a harmed store, crowds and a hung disk, and report on each.

The trials of isolation run against Spark's own service ("stock") too. Needs an otherwise idle
machine, a limit of 16,000 open files, root for the trials in little memory, and for the hung disk
`bindfs` and access to FUSE. Takes about 18 minutes, and exits with 1 if a target is missed.
"""

import argparse
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sparklab import faro_binary
from sparklab.command import run_command
from sparklab.comparison import usage
from sparklab.soak import bounds, churn, durability, endurance, isolation, store, takeovers
from sparklab.soak.setting import Row, Setting

TRIALS: dict[str, Callable[[Setting], Row]] = {
    "kills": durability.kills,
    "store": store.faults_while_running,
    "store-crash": store.faults_after_a_crash,
    "restart": durability.restart,
    "streams": bounds.open_streams,
    "stalled": bounds.stalled_readers,
    "churn": partial(churn.executors_in_turn, leases=False, stay=False),
    "churn-leases": partial(churn.executors_in_turn, leases=True, stay=False),
    "pile-up": partial(churn.executors_in_turn, leases=False, stay=True),
    "pile-up-leases": partial(churn.executors_in_turn, leases=True, stay=True),
    "hung-disk": isolation.hung_disk,
    "fairness": isolation.fairness,
}
TAKEOVERS = "takeovers"
"""This trial runs once for each back end and number of loops."""


def main() -> None:
    known = [TAKEOVERS, *TRIALS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"of {', '.join(known)}")
    parser.add_argument("--no-stock", action="store_true", help="try faro alone")
    parser.add_argument(
        "--long",
        type=int,
        metavar="MINUTES",
        help="keep one faro busy for so long, and check that its memory stays level; other trials "
        "then run only if they are named",
    )
    add = parser.add_argument_group("the trial of takeovers").add_argument
    add("--io", action="append", choices=takeovers.BACK_ENDS, help="a back end (default: both)")
    add("--threads", action="append", type=int, metavar="N", help="loops (default: 1, 2 and 16)")
    add("--seconds", type=int, default=30, help="length of each run (default: 30)")
    arguments = parser.parse_args()
    if unknown := set(arguments.trials) - set(known):
        parser.error(f"there is no trial {min(unknown)}; --help lists them")
    if arguments.long is not None and arguments.long < 1:
        parser.error("--long takes at least 1 minute")
    if min([arguments.seconds, *(arguments.threads or [])]) < 1:
        parser.error("--seconds and --threads take at least 1")
    trials: list[Callable[[Setting], Row]] = []
    for name in arguments.trials or ([] if arguments.long else known):
        if name == TAKEOVERS:
            trials += [
                partial(takeovers.under_load, io=io, loops=loops, seconds=arguments.seconds)
                for io in arguments.io or takeovers.BACK_ENDS
                for loops in arguments.threads or takeovers.LOOPS
            ]
        else:
            trials.append(TRIALS[name])
    if arguments.long:
        trials.append(partial(endurance.endure, minutes=arguments.long))
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    binary, all_met = faro_binary(release=True), True
    print("| Trial | Target | faro | Stock |\n|---|---|---|---|", flush=True)
    for trial in trials:
        with tempfile.TemporaryDirectory(prefix="faro-soak-") as folder:
            row = trial(Setting(Path(folder).resolve(), binary, not arguments.no_stock))
        verdict = "met" if row.met else "**missed**"
        print(f"| {row.trial} | {row.target}: {verdict} | {row.faro} | {row.stock} |", flush=True)
        all_met &= row.met
    print(f"\nOn {usage.machine()}.")
    sys.exit(not all_met)


if __name__ == "__main__":
    run_command(main)
