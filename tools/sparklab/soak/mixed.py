"""A shuffle of blocks of every size, parts of which leave the page cache while it is read."""

import bisect
import os
import random
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import wire
from ..cache import ToolError
from ..comparison.rig import settle
from ..layout import MapFiles
from .setting import APP, EXECUTOR, accepted, register

_MAPS, _REDUCERS = 24, 16
_BYTES_MIN, _BYTES_MAX = 1 << 10, 4 << 20
_FETCH_BLOCKS_MAX = 24
_REPLY_TIMEOUT_S = 60


@dataclass(frozen=True, order=True)
class _Block:
    size: int
    map_id: int
    reducer: int
    start: int
    """Where its bytes are in the pattern."""


class MixedShuffle:
    def __init__(self, disks: Sequence[Path]) -> None:
        chance = random.Random(0)
        self._pattern = chance.randbytes(2 * _BYTES_MAX)
        self._files = MapFiles([disk / "mixed" for disk in disks])
        self._data: list[Path] = []
        self._by_size: list[_Block] = []
        # As many in each doubling of the size.
        count, span = _MAPS * _REDUCERS, _BYTES_MAX / _BYTES_MIN
        sizes = [round(_BYTES_MIN * span ** (n / (count - 1))) for n in range(count)]
        chance.shuffle(sizes)
        for folder in self._files.dirs:
            folder.mkdir()
        for map_id in range(_MAPS):
            blocks = [
                _Block(sizes.pop(), map_id, reducer, chance.randrange(_BYTES_MAX))
                for reducer in range(_REDUCERS)
            ]
            self._data.append(self._files.write(0, map_id, list(map(self._content, blocks))))
            self._by_size += blocks
        self._by_size.sort()
        settle(disks)

    def register(self, port: int) -> None:
        with wire.Connection(port) as connection:
            register(connection, self._files.dirs)

    def evict_until(self, is_over: threading.Event) -> None:
        """Drop files, or their ends, so that a block may also be cached only in part."""
        chance = random.Random(0)
        while not is_over.wait(0.03):
            path = chance.choice(self._data)
            start = chance.choice((0, chance.randrange(path.stat().st_size)))
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)

    def read_until(self, is_over: threading.Event, port: int, seed: int) -> int:
        """Fetch on one connection, with no retry. Returns how many bytes were checked."""
        chance, checked = random.Random(seed), 0
        with wire.Connection(port) as connection:
            connection.socket.settimeout(_REPLY_TIMEOUT_S)
            try:
                while not is_over.is_set():
                    checked += self._fetch(connection, chance)
                # A reply that was sent twice would come before this one.
                register(connection, self._files.dirs)
            except TimeoutError:
                raise ToolError(f"a request had no reply in {_REPLY_TIMEOUT_S} s") from None
        return checked

    def _fetch(self, connection: wire.Connection, chance: random.Random) -> int:
        due: dict[bytes, _Block] = {}
        for _ in range(chance.randint(1, 3)):
            due |= self._open(connection, chance)
        checked = sum(block.size for block in due.values())
        connection.socket.sendall(b"".join(wire.frame(wire.Frame.CHUNK_REQUEST, k) for k in due))
        if chance.random() < 0.1:
            # The socket fills, so that a takeover meets a block that is half sent.
            time.sleep(0.3)
        while due:
            reply = connection.receive()
            if (block := due.pop(reply.key, None)) is None:
                raise ToolError(f"chunk {reply.key.hex()} came twice, or was never asked for")
            self._check(block, accepted(reply))
        return checked

    def _open(self, connection: wire.Connection, chance: random.Random) -> dict[bytes, _Block]:
        # Each stream has its own largest size, or none would be of small blocks alone.
        limit = _BYTES_MAX >> chance.choice((0, 0, 3, 6, 8))
        fitting = bisect.bisect(self._by_size, limit, key=lambda block: block.size)
        blocks = chance.choices(self._by_size[:fitting], k=chance.randint(1, _FETCH_BLOCKS_MAX))
        maps, reducers = [b.map_id for b in blocks], [[b.reducer] for b in blocks]
        stream = accepted(connection.rpc(wire.fetch_blocks(APP, EXECUTOR, maps, reducers)))[1:9]
        return {stream + wire.i32(index): block for index, block in enumerate(blocks)}

    def _check(self, block: _Block, body: bytes) -> None:
        if body != (right := self._content(block)):
            pairs = enumerate(zip(body, right, strict=False))
            first = next((at for at, (a, b) in pairs if a != b), min(len(body), block.size))
            raise ToolError(f"{block} came with {len(body)} bytes, and is wrong from byte {first}")

    def _content(self, block: _Block) -> bytes:
        return self._pattern[block.start : block.start + block.size]
