"""One takeover after another, while several kinds of client check every byte."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from .. import wire
from ..cache import ToolError
from ..process import wait_until
from ..servers import Faro
from .mixed import MixedShuffle
from .setting import Row, Setting, count_lost, register

BACK_ENDS, LOOPS = ("uring", "epoll"), (1, 2, 16)

_READERS = 16
# Some processes are replaced while they are new, and others once their caches are full.
_LIFETIMES_S = (0.1, 0.02, 0.1, 0.3, 0.1, 1.2)


def under_load(setting: Setting, io: str, loops: int, seconds: int) -> Row:
    shuffle, is_over = MixedShuffle(setting.disks), threading.Event()
    load = f"--sizes skewed --block-size 64k --connections 8 --warmup 0s --duration {seconds}s"
    with (
        setting.faro(setting.disks, flags=[f"--io={io}", f"--threads={loops}"]) as faro,
        setting.bench(faro, "load", load, setting.disks) as bench,
        ThreadPoolExecutor(_READERS + 2) as pool,
    ):
        shuffle.register(faro.port)
        wait_until(
            "the load", lambda: faro.metrics().served_bytes() or bench.child.poll() is not None
        )
        counts, lifetimes = Counter[str](), itertools.cycle(_LIFETIMES_S)
        try:
            newcomers = pool.submit(_come_and_go, faro, setting, is_over)
            evictions = pool.submit(shuffle.evict_until, is_over)
            readers = [
                pool.submit(shuffle.read_until, is_over, faro.port, seed)
                for seed in range(_READERS)
            ]
            # Only a failure ends one of them early.
            while bench.child.poll() is None and not (
                newcomers.done() or any(reader.done() for reader in readers)
            ):
                time.sleep(next(lifetimes))
                counts += _replace(faro, io)
        finally:
            is_over.set()
        # A refusal, a reset, a lost reply or a wrong byte raises an error in one of these.
        mixed_bytes = sum(reader.result() for reader in readers)
        executors, report = newcomers.result(), bench.report()
        evictions.result()
        lost = count_lost(faro, executors)
    return Row(
        f"Takeovers under load for {seconds} s, `--io {io} --threads {loops}`",
        "No connection refused or reset, no wrong byte, with cached and cold blocks",
        met=counts["takeovers"] > 1 and counts["misses"] > 0 and lost == 0,
        faro=f"None in {counts['takeovers']}; {report['bytes'] / 1e9:.1f} GB of warm blocks and "
        f"{mixed_bytes / 1e9:.1f} GB of mixed ones checked, {counts['misses']:,} misses, "
        f"{len(executors):,} new connections, {lost} registrations lost",
    )


def _replace(faro: Faro, io: str) -> Counter[str]:
    metrics = faro.metrics()
    if not metrics.sum("faro_build_info", io=io):
        raise ToolError(f"faro does not run on {io}")
    faro.take_over()
    return Counter(takeovers=1, misses=int(metrics.sum("faro_disk_misses_total")))


def _come_and_go(faro: Faro, setting: Setting, is_over: threading.Event) -> list[str]:
    """Register one executor after another, each on a new connection."""
    executors: list[str] = []
    while not is_over.wait(0.01):
        executors.append(f"new-{len(executors)}")
        with wire.Connection(faro.port) as connection:
            register(connection, [disk / "a" for disk in setting.disks], executors[-1])
    return executors
