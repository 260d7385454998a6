"""Fetches over plain sockets, for the rows that Spark's client cannot run."""

from collections.abc import Sequence
from pathlib import Path

from .. import wire
from ..cache import ToolError
from ..servers import Server

APP = "sockets"

Wanted = Sequence[tuple[int, int]]
"""The map and the reducer of each block."""


def register(server: Server, executor: str, dirs: Sequence[Path]) -> None:
    with wire.Connection(server.port, server.host) as peer:
        _accepted(peer.rpc(wire.register_executor(APP, executor, dirs)))


def fetch_request(executor: str, wanted: Wanted) -> bytes:
    maps, reducers = [map_id for map_id, _ in wanted], [[reducer] for _, reducer in wanted]
    return wire.fetch_blocks(APP, executor, maps, reducers)


def chunk_requests(peer: wire.Connection, request: bytes, chunks: int) -> bytes:
    """Open a stream, and return the frames that ask for all of it."""
    stream = _accepted(peer.rpc(request))[1:9]
    head = wire.frame(wire.Frame.CHUNK_REQUEST, stream + wire.i32(0))[:-4]
    return b"".join(head + wire.i32(index) for index in range(chunks))


def fetch(peer: wire.Connection, executor: str, wanted: Wanted) -> list[bytes]:
    peer.socket.sendall(chunk_requests(peer, fetch_request(executor, wanted), len(wanted)))
    replies = [peer.receive() for _ in wanted]
    return [_accepted(reply) for reply in sorted(replies, key=lambda reply: reply.key)]


def _accepted(reply: wire.Reply) -> bytes:
    if reply.kind not in (wire.Frame.RPC_RESPONSE, wire.Frame.CHUNK_SUCCESS):
        raise ToolError(f"a request failed: {reply.body.decode(errors='replace')[:300]}")
    return reply.body
