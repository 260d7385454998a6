"""Map outputs of random bytes, and a reader that checks every one of them."""

import os
import random
import select
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ... import wire
from ...cache import ToolError
from ...layout import MapFiles

APP, EXECUTOR = "app-kernels", "1"

_PATIENCE_S = 20


@dataclass(frozen=True)
class Output:
    map_id: int
    blocks: list[bytes]
    data_file: Path

    @property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    def evict(self) -> None:
        with self.data_file.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@cache
def output(local_dir: Path, map_id: int, block_bytes: int, count: int) -> Output:
    """Written on first use. The sizes vary a little, so that blocks start anywhere in a page."""
    draw = random.Random(map_id)
    blocks = [draw.randbytes(block_bytes + draw.randrange(-500, 500)) for _ in range(count)]
    data_file = MapFiles([local_dir]).write(0, map_id, blocks)
    os.sync()
    return Output(map_id, blocks, data_file)


class Reader(wire.Connection):
    """Asks for all of a fetch's chunks at once, as Spark does. It never reconnects or retries."""

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.socket.settimeout(_PATIENCE_S)
        self._awaited: dict[bytes, tuple[Output, int]] = {}

    def fetch(self, outputs: Iterable[Output]) -> None:
        for each in outputs:
            self.ask(each)
            self.collect()

    def ask(self, output: Output) -> None:
        reducers = range(len(output.blocks))
        handle = self.rpc(wire.fetch_blocks(APP, EXECUTOR, [output.map_id], [reducers]))
        if handle.kind != wire.Frame.RPC_RESPONSE:
            raise ToolError(f"the fetch of map {output.map_id} failed: {handle.body!r}")
        stream = handle.body[1:9]
        self._awaited = {stream + wire.i32(reducer): (output, reducer) for reducer in reducers}
        requests = (wire.frame(wire.Frame.CHUNK_REQUEST, key) for key in self._awaited)
        self.socket.sendall(b"".join(requests))

    def has_reply(self) -> bool:
        return bool(select.select([self.socket], [], [], 0)[0])

    def collect(self) -> None:
        while self._awaited:
            reply = self.receive()
            if reply.key not in self._awaited:
                raise ToolError(f"a {reply.kind.name} answers no open request: {reply.key.hex()}")
            output, reducer = self._awaited.pop(reply.key)
            expected = output.blocks[reducer]
            block = f"block {reducer} of map {output.map_id} ({len(expected)} bytes)"
            if reply.kind != wire.Frame.CHUNK_SUCCESS:
                raise ToolError(f"{block} failed: {reply.body!r}")
            if reply.body != expected:
                raise ToolError(f"{block} came as {len(reply.body)} other bytes")
