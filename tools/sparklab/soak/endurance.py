"""One process for a long time, while applications come and go and its store is harmed."""

import itertools
import random
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .. import wire
from ..cache import ToolError
from ..comparison import usage
from ..layout import MapFiles
from ..process import wait_until
from ..servers import Faro
from . import store
from .setting import Row, Setting, accepted, count_entries, count_lost, register

APPS_AT_ONCE, EXECUTORS, MAPS, REDUCERS = 8, 4, 4, 4
APP_INTERVAL_S, FAULT_INTERVAL_S = 0.1, 10
BLOCK_BYTES = (200, 8 << 10, 60 << 10, 300 << 10)


class _Application:
    """Has a directory on every disk for each of its executors."""

    def __init__(self, name: str, faro: Faro, disks: list[Path], choose: random.Random) -> None:
        self._name, self._port = name, faro.port
        self._homes = [disk / name for disk in disks]
        self._blocks: dict[str, list[bytes]] = {}
        for executor in map(str, range(EXECUTORS)):
            files = MapFiles([home / f"blockmgr-{executor}" for home in self._homes])
            for folder in files.dirs:
                folder.mkdir(parents=True)
            with wire.Connection(self._port) as connection:
                accepted(connection.rpc(wire.register_executor(name, executor, files.dirs)))
            self._blocks[executor] = []
            for map_id in range(MAPS):
                size = choose.choice(BLOCK_BYTES)
                blocks = [choose.randbytes(choose.randint(1, size)) for _ in range(REDUCERS)]
                files.write(0, map_id, blocks)
                self._blocks[executor] += blocks

    def fetch(self) -> None:
        with wire.Connection(self._port) as connection:
            for executor, blocks in self._blocks.items():
                reducers = [range(REDUCERS)] * MAPS
                request = wire.fetch_blocks(self._name, executor, range(MAPS), reducers)
                stream = accepted(connection.rpc(request))[1:9]
                expected = {stream + wire.i32(index): block for index, block in enumerate(blocks)}
                requests = (wire.frame(wire.Frame.CHUNK_REQUEST, key) for key in expected)
                connection.socket.sendall(b"".join(requests))
                replies = (connection.receive() for _ in blocks)
                if {reply.key: accepted(reply) for reply in replies} != expected:
                    raise ToolError(f"a block of {self._name} has wrong bytes")

    def end(self) -> None:
        for home in self._homes:
            shutil.rmtree(home)


def _register_ended_executors(faro: Faro, disks: list[Path]) -> None:
    """More than faro remembers, so that its list of them is full however slowly the rest goes."""
    for first in range(0, 3000, 100):
        with wire.Connection(faro.port) as connection:
            for number in range(first, first + 100):
                app = f"old-{number // EXECUTORS:06}"
                dirs = [disk / app / f"blockmgr-{number % EXECUTORS}" for disk in disks]
                request = wire.blob(wire.register_executor(app, str(number), dirs))
                frame = wire.frame(wire.Frame.RPC_REQUEST, wire.i64(number) + request)
                connection.socket.sendall(frame)
            for _ in range(100):
                accepted(connection.receive())


@dataclass(frozen=True)
class _Sample:
    seconds: float
    resident_mb: float
    descriptors: int


def _medians(samples: list[_Sample], start: float, end: float) -> tuple[float, float]:
    """Of resident memory and of descriptors, between those fractions of the run."""
    whole = samples[-1].seconds
    part = [sample for sample in samples if start <= sample.seconds / whole <= end] or samples[-1:]
    return median(s.resident_mb for s in part), median(s.descriptors for s in part)


def endure(setting: Setting, minutes: int) -> Row:
    choose, faults, seconds = random.Random(0), itertools.cycle(store.FAULTS), 60 * minutes
    load = f"--sizes skewed --block-size 64k --connections 8 --warmup 0s --duration {seconds}s"
    apps: list[_Application] = []
    samples: list[_Sample] = []
    lasting: list[str] = []
    lasting_dirs = [disk / "lasting" for disk in setting.disks]
    for folder in lasting_dirs:
        folder.mkdir()

    def register_lasting() -> None:
        with wire.Connection(faro.port) as connection:
            register(connection, lasting_dirs, executor := str(len(lasting)))
        lasting.append(executor)

    with (
        setting.faro(setting.disks, expiry_interval="5s") as faro,
        setting.bench(faro, "load", load, setting.disks) as bench,
    ):
        _register_ended_executors(faro, setting.disks)
        began, pid, shown_minutes = time.monotonic(), faro.process.pid, 0
        while bench.child.poll() is None:
            apps.append(_Application(f"app-{len(samples):06}", faro, setting.disks, choose))
            apps[-1].fetch()
            if len(apps) > APPS_AT_ONCE:
                apps[0].fetch()
                apps.pop(0).end()
            now = time.monotonic() - began
            samples.append(_Sample(now, usage.resident_mb(pid), count_entries(faro, "fd")))
            if now > FAULT_INTERVAL_S * (len(lasting) + 1):
                register_lasting()
                store.harm(faro, next(faults), choose)
            if now > 60 * (shown_minutes + 1):
                shown_minutes += 1
                line = f"{shown_minutes} min: {samples[-1].resident_mb:.1f} MB"
                print(f"{line} after {len(samples):,} applications", file=sys.stderr, flush=True)
            time.sleep(max(0, APP_INTERVAL_S * len(samples) - now))
        checked_gb, harms = bench.report()["bytes"] / 1e9, len(lasting)
        register_lasting()
        wait_until("the store to catch up", lambda: not store.is_degraded(faro))
        faro.process.kill()
        faro.start()
        lost = count_lost(faro, lasting)
        for app in apps:
            app.fetch()

    # The first third is for the caches and the allocator to settle.
    (early_mb, early_open), (late_mb, late_open) = (
        _medians(samples, start, start + 1 / 6) for start in (2 / 6, 5 / 6)
    )
    return Row(
        f"{minutes} minutes on {len(setting.disks)} disks, with a fault of the store every "
        f"{FAULT_INTERVAL_S} s",
        "Memory within 10% and descriptors within 25% of their level; nothing lost or wrong",
        met=late_mb <= 1.1 * early_mb and late_open <= 1.25 * early_open and lost == 0,
        faro=f"{early_mb:.0f} MB, then {late_mb:.0f} MB; {early_open:.0f} descriptors, then "
        f"{late_open:.0f}; {len(samples):,} applications, {harms} faults, {checked_gb:.0f} GB "
        f"checked, {lost} registrations lost",
    )
