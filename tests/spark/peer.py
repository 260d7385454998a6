"""One side of the differential test: requests to a service, and what came of each."""

import itertools
import struct
import zlib

from sparklab import MapFiles, wire
from sparklab.wire import Frame, array, i32, i64, text

OK, FAILS, CLOSES = "empty reply", "failure reply", "connection closed"

A, B, C = b"aaaa", b"bbbbbb", b"cc"
LARGE = bytes(range(251)) * 3000

_FAILURES = (Frame.RPC_FAILURE, Frame.CHUNK_FAILURE, Frame.STREAM_FAILURE)
_apps = itertools.count()


class Peer:
    """A connection on which executor "1" of a new application is registered.

    In shuffle 0 its map 0 holds A, B, nothing and C, and map 1 holds C and LARGE. Its RDD block
    `rdd_3_4` holds B. Each request adds its outcome to `seen`, in a form that leaves out what may
    differ: stream ids and the wording of failures.
    """

    def __init__(self, server, connection):
        self.server, self.connection = server, connection
        self.app = f"app-{next(_apps)}"
        self.dirs = [server.local_dir / self.app / name for name in ("one", "two")]
        self.files = MapFiles(self.dirs)
        self.data = self.files.write(0, 0, [A, B, b"", C])
        self.files.write(0, 1, [C, LARGE])
        self.files.path("rdd_3_4").write_bytes(B)
        self.seen = []
        self.stream_id = 0
        self.register()
        assert self.seen.pop() == OK

    def note(self, outcome):
        self.seen.append(outcome)
        return self

    def rpc(self, message):
        return self._record(self.connection.rpc(message))

    def send(self, raw):
        """Send bytes that get no reply."""
        self.connection.socket.sendall(raw)
        return self

    def exchange(self, raw):
        return self.send(raw).receive()

    def receive(self):
        return self._record(self.connection.receive())

    def chunks(self, *indexes):
        for index in indexes:
            self._record(self.connection.chunk(self.stream_id, index))
        return self

    def streams(self, *indexes):
        for index in indexes:
            self.stream(f"{self.stream_id}_{index}")
        return self

    def stream(self, name):
        return self._record(self.connection.stream(name))

    def register(self, executor="1", dirs=None, **options):
        dirs = self.dirs if dirs is None else dirs
        return self.rpc(wire.register_executor(self.app, executor, dirs, **options))

    def message(self, kind, *fields, executor="1"):
        return bytes([kind]) + text(self.app) + text(executor) + b"".join(fields)

    def open(self, *blocks, executor="1"):
        return self.rpc(self.message(0, array(text, blocks), executor=executor))

    def fetch(self, maps, reducers, *, batch=False, executor="1"):
        return self.rpc(wire.fetch_blocks(self.app, executor, maps, reducers, batch))

    def remove(self, *names, executor="1"):
        return self.rpc(self.message(7, array(text, names), executor=executor))

    def local_dirs(self, *executors):
        return self.rpc(wire.local_dirs(self.app, executors))

    def diagnose(self, checksum, algorithm="ADLER32", *, reducer=1, executor="1"):
        fields = i32(0), i64(0), i32(reducer), i64(checksum), text(algorithm)
        return self.rpc(self.message(16, *fields, executor=executor))

    def write_checksums(self, algorithm="ADLER32", checksum=zlib.adler32):
        sums = b"".join(i64(checksum(block)) for block in (A, B, b"", C))
        self.files.path(f"shuffle_0_0_0.checksum.{algorithm}").write_bytes(sums)
        return self

    def _record(self, reply):
        if reply.kind in _FAILURES:
            assert reply.body, "a failure must name its cause"
            return self.note(FAILS)
        if reply.kind != Frame.RPC_RESPONSE:
            return self.note(reply.body)
        if not reply.body:
            return self.note(OK)
        kind, fields = reply.body[0], reply.body[1:]
        if kind == 3:
            self.stream_id, chunks = struct.unpack(">qi", fields)
            return self.note(f"{chunks} chunks")
        if kind == 8:
            return self.note(f"{int.from_bytes(fields)} removed")
        if kind == 17:
            return self.note(f"cause {int.from_bytes(fields)}")
        own_dirs = array(text, ["1"]) + array(i32, [2]) + array(text, map(str, self.dirs))
        return self.note("its directories" if reply.body == b"\x0b" + own_dirs else reply.body)


def outcomes(server, case):
    """Run a case, and then find out whether its connection still serves."""
    with wire.Connection(server.port) as connection:
        peer = Peer(server, connection)
        try:
            case(peer)
            assert peer.register("last").seen.pop() == OK
        except ConnectionError:
            peer.note(CLOSES)
        return peer.seen
