"""What every trial starts from, and what it gives back."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import wire
from ..cache import ToolError
from ..process import Process
from ..servers import Faro, Server, Stock

APP, EXECUTOR = "soak", "1"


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

    def faro(self, disks: Sequence[Path] = ()) -> Faro:
        # Expiry would forget the executors whose directories a trial never makes.
        flags = ["--expiry-interval=1h", *(f"--local-dir={disk}" for disk in disks)]
        return Faro(self.folder / "faro", flags=flags, binary=self.binary)

    def on_stock(self, trial: Callable[[Server], object], disks: Sequence[Path] = ()) -> str:
        if not self.with_stock:
            return "not run"
        conf = {"spark.local.dir": ",".join(map(str, disks))} if disks else {}
        with Stock(self.folder / "stock", conf, java_options=()) as stock:
            return str(trial(stock))

    def bench(self, server: Server, app: str, flags: str) -> "Bench":
        """Start a load that checks every byte, and ends at the first closed connection."""
        target = ["--server", server.address, "--local-dir", str(server.local_dir)]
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
