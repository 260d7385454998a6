"""Whether one bad disk, or one greedy application, is felt by the others."""

import itertools
import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .. import wire
from ..cache import ToolError, run
from ..layout import MapFiles
from ..process import Process, wait_until
from ..servers import Server
from .setting import Row, Setting, accepted, register, request_blocks

PATIENCE_S = 5
"""As long as Spark waits for a registration."""


@contextmanager
def _fuse_mount(backing: Path, disk: Path) -> Iterator[Process]:
    """Stopping the process hangs the disk."""
    with Process(["bindfs", "-f", backing, disk], backing.with_suffix(".log")) as daemon:
        wait_until("the mount", lambda: disk.is_mount() or daemon.child.poll() is not None)
        if not disk.is_mount():
            raise daemon.failure("cannot mount a disk through FUSE")
        try:
            yield daemon
        finally:
            run("unmount the disk", ["fusermount", "-uz", disk])


def _p99_ms(request: Callable[[int], None]) -> float:
    """Infinite if the server stops answering."""
    times = []
    for number in range(2000):
        began = time.perf_counter()
        try:
            request(number)
        except TimeoutError:
            return float("inf")
        times.append(time.perf_counter() - began)
    return sorted(times)[len(times) * 99 // 100] * 1e3


@dataclass(frozen=True)
class _Hang:
    registration_ms: float
    fetch_ms: float
    usual_fetch_ms: float

    def __str__(self) -> str:
        def shown(ms: float) -> str:
            return f"p99 {ms:.1f} ms" if ms < float("inf") else f"no answer in {PATIENCE_S} s"

        fetches = f"{shown(self.fetch_ms)}, usually {self.usual_fetch_ms:.1f} ms"
        return f"Registrations: {shown(self.registration_ms)}. Fetches: {fetches}"


def hung_disk(setting: Setting) -> Row:
    disks = setting.disks
    files, block = MapFiles([disk / "maps" for disk in disks]), random.randbytes(16 << 10)
    (backing := setting.folder / "backing").mkdir()
    executors = map(str, itertools.count(2))

    def on_bad_disk(map_id: int) -> bool:
        paths = (files.path(f"shuffle_0_{map_id}_0.{kind}") for kind in ("index", "data"))
        return any(path.is_relative_to(disks[-1]) for path in paths)

    def trial(server: Server) -> _Hang:
        def connect() -> wire.Connection:
            connection = stack.enter_context(wire.Connection(server.port))
            connection.socket.settimeout(PATIENCE_S)
            return connection

        def fetch(number: int) -> None:
            peer = peers[number % len(peers)]
            request_blocks(peer, healthy, [0])
            if any(accepted(peer.receive()) != block for _ in healthy):
                raise ToolError("a block has wrong bytes")

        def register_anew(_: int) -> None:
            with wire.Connection(server.port) as connection:
                connection.socket.settimeout(PATIENCE_S)
                register(connection, files.dirs, next(executors))

        with ExitStack() as stack:
            peers = [connect() for _ in range(8)]
            register(peers[0], files.dirs)
            # The first rounds warm a JVM.
            *_, usual = (_p99_ms(fetch) for _ in range(3))
            daemon.child.send_signal(signal.SIGSTOP)
            stack.callback(daemon.child.send_signal, signal.SIGCONT)
            with suppress(TimeoutError):
                for map_id in hung:
                    request_blocks(connect(), [map_id], [0])
            return _Hang(_p99_ms(register_anew), _p99_ms(fetch), usual)

    with _fuse_mount(backing, disks[-1]) as daemon:
        for map_id in range(600):
            files.write(0, map_id, [block])
        healthy = [map_id for map_id in range(600) if not on_bad_disk(map_id)][:32]
        hung = [map_id for map_id in range(600) if on_bad_disk(map_id)]
        with setting.faro(disks) as faro:
            hang = trial(faro)
        stock = setting.on_stock(trial, disks)
    return Row(
        f"One of {len(disks)} disks hung",
        "Registration p99 under 100 ms; other disks' fetches within 2x",
        met=hang.registration_ms < 100 and hang.fetch_ms <= 2 * hang.usual_fetch_ms,
        faro=str(hang),
        stock=stock,
    )


def fairness(setting: Setting) -> Row:
    def share(server: Server) -> float:
        # Both keep requests waiting at the server, as reducers do.
        flags = "--block-size 64k --data-size 64m --open-streams 4 --warmup 15s --duration 15s"
        with (
            setting.bench(server, "small", f"{flags} --connections 1") as small,
            setting.bench(server, "large", f"{flags} --connections 100") as large,
        ):
            rates = [float(bench.report()["bytes_per_second"]) for bench in (small, large)]
        return rates[0] / sum(rates)

    with setting.faro() as faro:
        small = share(faro)
    return Row(
        "One application with 100 times the connections of another",
        "The small one gets at least 40%",
        met=small >= 0.4,
        faro=f"{small:.0%}",
        stock=setting.on_stock(lambda stock: f"{share(stock):.0%}"),
    )
