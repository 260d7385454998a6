#!/usr/bin/env python3
"""Build faro, fetch Spark, and run a real job whose shuffle goes through faro.

Needs Linux, Rust, Python 3.11 with pip, and a JDK 17 or 21. Spark (450 MB) is kept in
~/.cache/faro, or in FARO_CACHE. Set FARO_BIN to use a faro that is already built.
"""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sparklab import SPARK_4, Application, Faro, Metrics, ToolError, faro_binary, wait_until
from sparklab.command import run_command

MAPS = REDUCERS = 32
# Large enough to be spliced, not gathered; small enough for many to share a pipe.
BLOCK_KIB = 64
LOCAL_DIRS = 4


def say(line: str) -> None:
    print(line, flush=True)


def show_counters(metrics: Metrics) -> None:
    say("faro served:")
    for path in ("splice", "gather", "sendfile"):
        blocks, size = metrics.served_blocks(path=path), metrics.served_bytes(path=path)
        say(f"  {path:9}{blocks:6,} blocks {size:12,} bytes")
    if not metrics.sum("faro_ring_bytes_total"):
        say("io_uring moved nothing, so faro ran on epoll. `faro doctor` says why.")
        return
    say("io_uring moved:")
    for op in ("receive", "read", "send"):
        say(f"  {op:23}{metrics.sum('faro_ring_bytes_total', op=op):12,.0f} bytes")


def files_on(disks: list[Path]) -> list[str]:
    return [name for disk in disks for _, _, names in os.walk(disk) for name in names]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    # First, so that a missing Java or pip is reported before the long build.
    SPARK_4.helper("job")
    binary = faro_binary(release=True)
    with ExitStack() as stack:
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="faro-demo-"))
        ).resolve()
        disks = [folder / f"disk-{number}" for number in range(LOCAL_DIRS)]
        for disk in disks:
            disk.mkdir()
        flags = [f"--local-dir={disk}" for disk in disks[1:]]
        faro = stack.enter_context(
            Faro(folder / "faro", flags=flags, local_dir=disks[0], binary=binary)
        )
        say(f"faro is listening on {faro.address}. Starting Spark {SPARK_4}.")
        conf = {
            "spark.local.dir": ",".join(map(str, disks)),
            # Or executors on one host would read each other's files, and faro would serve nothing.
            "spark.shuffle.readHostLocalDisk": "false",
        }
        application = stack.enter_context(Application(SPARK_4, folder / "spark", faro, conf))
        written = application.write(
            "demo", maps=MAPS, reducers=REDUCERS, block_bytes=BLOCK_KIB * 1024
        )
        used = sum(any(disk.rglob("shuffle_*.data")) for disk in disks)
        say(
            f"{written.map_tasks} map tasks wrote {written.shuffle_bytes_written:,} bytes "
            f"in {used} local directories."
        )
        application.kill_executors()
        say("Killed the executor that wrote them: only faro can serve them now.")
        read = application.read("demo")
        say(
            f"{REDUCERS} reduce tasks fetched {read.remote_blocks:,} blocks. The result is "
            f"{'right' if read.right else 'WRONG'}, with {read.fetch_failures} fetch failures "
            f"and {read.map_tasks} map tasks rerun."
        )
        served = faro.served_bytes(written.shuffle_bytes_written)
        show_counters(faro.metrics())
        if not read.clean or served != written.shuffle_bytes_written:
            raise ToolError("the job did not run cleanly through faro")
        application.stop()
        # The Worker runs in the driver's process, and deletes its directories when that exits.
        application.terminate()
        wait_until("the application's files to go", lambda: not files_on(disks), 60)
        say("The application has ended, and its files are gone.")


if __name__ == "__main__":
    run_command(main)
