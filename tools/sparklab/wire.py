"""Just enough of Spark's wire format to send any request, right or wrong, and read the reply."""

import socket
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Self, TypeVar

from .process import DEADLINE_S, LOOPBACK

T = TypeVar("T")

SORT_MANAGER = "org.apache.spark.shuffle.sort.SortShuffleManager"


class Frame(IntEnum):
    CHUNK_REQUEST = 0
    CHUNK_SUCCESS = 1
    CHUNK_FAILURE = 2
    RPC_REQUEST = 3
    RPC_RESPONSE = 4
    RPC_FAILURE = 5
    STREAM_REQUEST = 6
    STREAM_RESPONSE = 7
    STREAM_FAILURE = 8
    ONE_WAY = 9
    UPLOAD_STREAM = 10
    MERGED_META_REQUEST = 11
    MERGED_META_SUCCESS = 12


def i32(value: int) -> bytes:
    return struct.pack(">i", value)


def i64(value: int) -> bytes:
    return struct.pack(">q", value)


def blob(value: bytes) -> bytes:
    return i32(len(value)) + value


def text(value: str) -> bytes:
    return blob(value.encode())


def array(encode: Callable[[T], bytes], values: Iterable[T]) -> bytes:
    items = [encode(value) for value in values]
    return i32(len(items)) + b"".join(items)


def frame(kind: int, rest: bytes) -> bytes:
    return i64(9 + len(rest)) + bytes([kind]) + rest


def register_executor(
    app: str, executor: str, dirs: Iterable[object], sub_dirs: int = 64, manager: str = SORT_MANAGER
) -> bytes:
    fields = array(text, map(str, dirs)) + i32(sub_dirs) + text(manager)
    return b"\x02" + text(app) + text(executor) + fields


def fetch_blocks(
    app: str,
    executor: str,
    maps: Iterable[int],
    reducers: Iterable[Iterable[int]],
    batch: bool = False,
) -> bytes:
    """From shuffle 0, with a list of reducers for each map."""
    blocks = array(i64, maps) + array(lambda ids: array(i32, ids), reducers)
    return b"\x09" + text(app) + text(executor) + i32(0) + blocks + bytes([batch])


def local_dirs(app: str, executors: Iterable[str]) -> bytes:
    return b"\x0a" + text(app) + array(text, executors)


@dataclass(frozen=True)
class Reply:
    kind: Frame
    key: bytes
    """The id that ties the reply to its request."""
    body: bytes
    """The payload, or the text of a failure."""


class Connection:
    """A blocking connection to a service. Raises ConnectionError once it is closed."""

    def __init__(self, port: int, host: str = LOOPBACK) -> None:
        self.socket = socket.create_connection((host, port), DEADLINE_S)
        self._input = self.socket.makefile("rb")
        self._requests = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._input.close()
        self.socket.close()

    def rpc(self, message: bytes) -> Reply:
        self._requests += 1
        key = i64(self._requests)
        return self._exchange(frame(Frame.RPC_REQUEST, key + blob(message)), key)

    def chunk(self, stream: int, index: int) -> Reply:
        key = i64(stream) + i32(index)
        return self._exchange(frame(Frame.CHUNK_REQUEST, key), key)

    def stream(self, name: str) -> Reply:
        return self._exchange(frame(Frame.STREAM_REQUEST, text(name)), text(name))

    def receive(self) -> Reply:
        rest = self._read(int.from_bytes(self._read(8)) - 8)
        kind, rest = Frame(rest[0]), rest[1:]
        if kind in (Frame.STREAM_RESPONSE, Frame.STREAM_FAILURE):
            key_bytes = 4 + int.from_bytes(rest[:4])
        else:
            key_bytes = 12 if kind in (Frame.CHUNK_SUCCESS, Frame.CHUNK_FAILURE) else 8
        key, rest = rest[:key_bytes], rest[key_bytes:]
        if kind == Frame.STREAM_RESPONSE:
            return Reply(kind, key, self._read(int.from_bytes(rest)))
        if kind in (Frame.CHUNK_SUCCESS, Frame.MERGED_META_SUCCESS):
            return Reply(kind, key, rest)
        if rest != blob(rest[4:]):
            raise ValueError(f"the length field of a {kind.name} is wrong")
        return Reply(kind, key, rest[4:])

    def _exchange(self, request: bytes, key: bytes) -> Reply:
        self.socket.sendall(request)
        reply = self.receive()
        if reply.key != key:
            raise ValueError(f"{reply} answers another request")
        return reply

    def _read(self, count: int) -> bytes:
        data = self._input.read(count)
        if len(data) < count:
            raise ConnectionResetError("the service closed the connection")
        return data
