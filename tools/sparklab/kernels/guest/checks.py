"""What the tests ask of a guest. A wrong byte raises here; the tests judge what is returned."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ... import wire
from ...process import wait_until
from ...servers import Faro
from .outputs import APP, EXECUTOR, Output, Reader, output
from .volumes import Volume, drop_caches, mounted

_LOOPS = 4
_USER = 1000
# As deploy/systemd/faro.service runs it. Root would escape the limits on rings and pipes.
_AS_A_SERVICE = (
    *("prlimit", "--nofile=524288", f"--memlock={64 << 20}"),
    *("setpriv", f"--reuid={_USER}", f"--regid={_USER}", "--clear-groups"),
)
# Blocks of each transfer path: their size, and how many a map has.
_SHAPES = ((2 << 10, 32), (64 << 10, 8), (300 << 10, 3), (4 << 20, 2))


def fetch_cold_and_cached(folder: Path, volume: str, io: str) -> dict[str, list[float]]:
    """For each pass and size, the bytes that the device read for each byte fetched."""
    disk = mounted(volume)
    outputs = _outputs(disk)
    with _serving(folder, disk, io) as faro, _readers(faro, _LOOPS) as readers:
        turns = itertools.cycle(readers)

        def share_read(each: Output) -> float:
            before = disk.read_bytes()
            next(turns).fetch([each])
            return (disk.read_bytes() - before) / each.size

        drop_caches()
        shares = {"cold": [share_read(each) for each in outputs]}
        # On every connection at once, since each loop may have caches of its own.
        before = disk.read_bytes()
        with ThreadPoolExecutor(len(readers)) as pool:
            list(pool.map(lambda reader: reader.fetch(outputs), readers))
        shares["cached"] = [(disk.read_bytes() - before) / sum(each.size for each in outputs)]
        # Now faro has the files open, and every reason to expect their pages.
        drop_caches()
        shares["evicted"] = [share_read(each) for each in outputs]
        return shares


def take_over_under_load(folder: Path, volume: str, io: str, takeovers: int) -> list[int]:
    """The blocks that each successor served, to connections that all the faros share."""
    disk = mounted(volume)
    outputs = _outputs(disk)
    stop = threading.Event()
    fetches = [0] * len(outputs)
    served = []
    with (
        _serving(folder, disk, io) as faro,
        _readers(faro, len(outputs)) as readers,
        ThreadPoolExecutor(len(readers)) as pool,
    ):

        def keep_fetching(index: int) -> None:
            while not stop.is_set():
                if fetches[index] % 4 == 0:
                    outputs[index].evict()
                readers[index].fetch([outputs[index]])
                fetches[index] += 1
                # An emulated CPU would have nothing left for the successor's start.
                stop.wait(0.05)

        def await_every_reader() -> None:
            # The first fetch to end may have begun before now.
            goals = [count + 2 for count in fetches]

            def reached() -> bool:
                for load in loads:
                    if load.done():
                        load.result()
                return all(count >= goal for count, goal in zip(fetches, goals, strict=True))

            wait_until("every reader's next fetch", reached, every=0.2)

        loads = [pool.submit(keep_fetching, index) for index in range(len(readers))]
        try:
            await_every_reader()
            for _ in range(takeovers):
                faro.take_over()
                before = faro.metrics().served_blocks()
                await_every_reader()
                served.append(faro.metrics().served_blocks() - before)
        finally:
            stop.set()
        for load in loads:
            load.result()
    return served


def count_trips(folder: Path, volume: str, io: str, rounds: int) -> dict[str, list[int]]:
    """The trips to the disk that a cold round of fetches takes, and then each warm one."""
    disk = mounted(volume)
    outputs = _outputs(disk)
    with _serving(folder, disk, io) as faro, _readers(faro, _LOOPS) as readers:

        def trips() -> int:
            before = faro.metrics().sum("faro_disk_job_seconds_count")
            for reader in readers:
                reader.fetch(outputs)
            return int(faro.metrics().sum("faro_disk_job_seconds_count") - before)

        drop_caches()
        return {"cold": [trips()], "warm": [trips() for _ in range(rounds)]}


def fetch_while_suspended(folder: Path, volume: str, io: str) -> dict[str, int]:
    """How many warm fetches end while the device is suspended, and how many cold ones."""
    disk = mounted(volume)
    warm = _outputs(disk)
    # More than a disk ever has threads, so that none is left for a cached block that strays.
    cold = [output(disk.path, 100 + n, _SHAPES[n % 2][0], 1) for n in range(36)]
    with (
        _serving(folder, disk, io) as faro,
        _readers(faro, _LOOPS) as readers,
        _readers(faro, len(cold)) as waiters,
    ):
        drop_caches()
        # Some reads will hang on a file that is open, and the rest on opening one.
        readers[0].fetch(cold[: len(cold) // 2])
        for reader in readers:
            reader.fetch(warm)
        for each in cold:
            each.evict()
        ended = 0
        with disk.suspended():
            for waiter, each in zip(waiters, cold, strict=True):
                waiter.ask(each)
            age = "faro_disk_longest_job_seconds"
            wait_until("a read to hang", lambda: faro.metrics().sum(age) > 1, 60, every=0.2)
            with contextlib.suppress(TimeoutError):
                for reader, each in itertools.product(readers, warm):
                    reader.fetch([each])
                    ended += 1
            answered = sum(waiter.has_reply() for waiter in waiters)
        for waiter in waiters:
            waiter.collect()
    return {"warm_left": len(readers) * len(warm) - ended, "cold_answered": answered}


def _outputs(disk: Volume) -> list[Output]:
    return [output(disk.path, map_id, *shape) for map_id, shape in enumerate(_SHAPES)]


@contextlib.contextmanager
def _serving(folder: Path, disk: Volume, io: str) -> Iterator[Faro]:
    for owned in (folder, disk.path):
        os.chown(owned, _USER, _USER)
    flags = ["--io", io, "--threads", str(_LOOPS)]
    with Faro(folder, flags=flags, local_dir=disk.path, prefix=_AS_A_SERVICE) as faro:
        assert faro.metrics().sum("faro_build_info", io=io) == 1
        with wire.Connection(faro.port) as executor:
            reply = executor.rpc(wire.register_executor(APP, EXECUTOR, [disk.path]))
            assert reply.kind == wire.Frame.RPC_RESPONSE, reply
        yield faro


@contextlib.contextmanager
def _readers(faro: Faro, count: int) -> Iterator[list[Reader]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Reader(faro.port)) for _ in range(count)]
