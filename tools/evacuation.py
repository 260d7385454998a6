#!/usr/bin/env python3
"""Measure an evacuation: large files, many small ones, and a job that loses a node.

Each node has a network namespace, so this needs root. It also needs an otherwise idle machine, and
room in the temporary directory for twice the large files. Takes about five minutes.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sparklab import faro_binary
from sparklab.command import run_command
from sparklab.evacuation import benchmark

TRIALS = ("link", "disk", "small", "job")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"of {', '.join(TRIALS)}")
    parser.add_argument("--mib", type=int, default=4096, help="the large files' size, in all")
    parser.add_argument("--link", type=int, default=2000, metavar="MBIT", help="their link's speed")
    parser.add_argument("--outputs", type=int, default=20_000, help="the number of small outputs")
    parser.add_argument("--job-mib", type=int, default=1024, help="what the job shuffles")
    arguments = parser.parse_args()
    if unknown := set(arguments.trials) - set(TRIALS):
        parser.error(f"there is no trial {min(unknown)}; --help lists them")
    if min(arguments.mib, arguments.link, arguments.outputs, arguments.job_mib) < 1:
        parser.error("sizes, speeds and counts must be at least 1")
    large = partial(benchmark.large_files, mib=arguments.mib, mbit_per_second=arguments.link)
    job = partial(benchmark.job, mib=arguments.job_mib)
    runs: dict[str, list[Callable[[Path, Path], str]]] = {
        "link": [partial(large, caps_disk=False)],
        "disk": [partial(large, caps_disk=True)],
        "small": [partial(benchmark.small_files, count=arguments.outputs)],
        "job": [
            partial(job, evacuates=True, follows_moves=True),
            partial(job, evacuates=False, follows_moves=True),
            partial(job, evacuates=False, follows_moves=False),
        ],
    }
    binary = faro_binary(release=True)
    for name in arguments.trials or TRIALS:
        for measure in runs[name]:
            with tempfile.TemporaryDirectory(prefix="faro-evacuation-") as folder:
                print(measure(Path(folder), binary), flush=True)


if __name__ == "__main__":
    run_command(main)
