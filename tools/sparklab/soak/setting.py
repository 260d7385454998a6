"""What every trial starts from, and what it gives back."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import wire
from ..cache import ToolError
from ..process import Process
from ..servers import Faro, Server, Stock

APP, EXECUTOR = "soak", "1"
DISKS = 12


@dataclass(frozen=True)
class Row:
    trial: str
    target: str
    met: bool
    faro: str
    stock: str = ""


@dataclass(frozen=True)
class Setting:
    folder: Path
    binary: Path
    with_stock: bool

    @cached_property
    def disks(self) -> list[Path]:
        """Roots that faro takes for as many disks."""
        disks = [self.folder / f"disk-{number}" for number in range(DISKS)]
        for disk in disks:
            disk.mkdir()
        return disks

    def faro(
        self, disks: Sequence[Path] = (), expiry_interval: str = "1h", flags: Sequence[str] = ()
    ) -> Faro:
        """By default expiry is rare, since most trials never make their executors' directories."""
        flags = [*flags, f"--expiry-interval={expiry_interval}"]
        flags += [f"--local-dir={disk}" for disk in disks[1:]]
        first = disks[0] if disks else None
        return Faro(self.folder / "faro", flags=flags, local_dir=first, binary=self.binary)

    def on_stock(self, trial: Callable[[Server], object], disks: Sequence[Path] = ()) -> str:
        if not self.with_stock:
            return "not run"
        conf = {"spark.local.dir": ",".join(map(str, disks))} if disks else {}
        with Stock(self.folder / "stock", conf, java_options=()) as stock:
            return str(trial(stock))

    def bench(self, server: Server, app: str, flags: str, disks: Sequence[Path] = ()) -> "Bench":
        """Start a load that checks every byte, and ends at the first closed connection."""
        target = [
            "--server",
            server.address,
            *(f"--local-dir={d}" for d in disks or [server.local_dir]),
        ]
        command = [str(self.binary), "bench", "--json", "--app", app, *target, *flags.split()]
        return Bench(command, server.folder / f"bench-{app}.log")


class Bench(Process):
    def report(self) -> dict[str, Any]:
        if self.wait() != 0:
            raise self.failure("the bench failed")
        report: dict[str, Any] = json.loads(self.output())
        return report


def register(connection: wire.Connection, dirs: Sequence[Path], executor: str = EXECUTOR) -> None:
    accepted(connection.rpc(wire.register_executor(APP, executor, dirs)))


def count_lost(server: Server, executors: Sequence[str]) -> int:
    with wire.Connection(server.port) as connection:
        replies = (connection.rpc(wire.local_dirs(APP, [executor])) for executor in executors)
        return sum(r.kind != wire.Frame.RPC_RESPONSE or r.body[1:5] != wire.i32(1) for r in replies)


def count_entries(server: Server, kind: str) -> int:
    """Its descriptors (`fd`) or its threads (`task`)."""
    return len(list(Path(f"/proc/{server.process.pid}/{kind}").iterdir()))


def accepted(reply: wire.Reply) -> bytes:
    if reply.kind not in (wire.Frame.RPC_RESPONSE, wire.Frame.CHUNK_SUCCESS):
        raise ToolError(f"a request failed: {reply.body.decode(errors='replace')[:300]}")
    return reply.body


def open_blocks(connection: wire.Connection, maps: Sequence[int], reducers: Sequence[int]) -> bytes:
    """Open a stream of those reducers' blocks from each map. Returns its id."""
    request = wire.fetch_blocks(APP, EXECUTOR, maps, [reducers] * len(maps))
    return accepted(connection.rpc(request))[1:9]


def request_blocks(
    connection: wire.Connection, maps: Sequence[int], reducers: Sequence[int]
) -> None:
    stream, chunks = open_blocks(connection, maps, reducers), range(len(maps) * len(reducers))
    requests = (wire.frame(wire.Frame.CHUNK_REQUEST, stream + wire.i32(n)) for n in chunks)
    connection.socket.sendall(b"".join(requests))
