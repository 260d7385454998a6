"""The same requests, good and bad, go to faro and to stock. A case is what its `Peer` does."""

import zlib

import pytest
from peer import CLOSES, FAILS, LARGE, OK, A, B, C, Peer, outcomes

from sparklab import Faro, Stock, wire
from sparklab.servers import REPOSITORY
from sparklab.wire import Frame, blob, frame, i32, i64, text

ONE, TWO, THREE = "1 chunks", "2 chunks", "3 chunks"
DISK, NETWORK, UNKNOWN, PASS, UNSUPPORTED = (f"cause {number}" for number in range(5))
PUSH_MANAGER = wire.SORT_MANAGER + ':{"mergeDir":"merge_manager_1","attemptId":"1"}}}'


def pipelined_chunks(p):
    p.fetch([0], [[3, 0, 1]])
    p.send(b"".join(frame(Frame.CHUNK_REQUEST, i64(p.stream_id) + i32(i)) for i in range(3)))
    p.receive().receive().receive()


def interleaved_streams(p):
    first = p.fetch([0], [[0, 1]]).stream_id
    p.chunks(0).fetch([1], [[0]]).chunks(0)
    p.stream_id = first
    p.chunks(1)


def stream_of_another_connection(p):
    with wire.Connection(p.server.port) as other:
        p.stream_id = Peer(p.server, other).fetch([0], [[0]]).stream_id
        p.chunks(0)


def one_way_registration(p):
    p.send(frame(Frame.ONE_WAY, blob(wire.register_executor(p.app, "2", p.dirs))))
    p.register("3").fetch([0], [[0]], executor="2").chunks(0)


def removed_files(p):
    p.remove("shuffle_0_0_0.data", "shuffle_0_0_0.index", "rdd_9_9").note(p.data.exists())
    p.fetch([0], [[0]]).chunks(0)


def damaged_block(p):
    p.write_checksums().data.write_bytes(A + B.upper() + C)
    p.diagnose(zlib.adler32(B))


def link_out_of_the_directory(p):
    target = p.data.rename(p.server.local_dir / f"{p.app}.data")
    p.data.symlink_to(target)
    p.fetch([0], [[0]]).chunks(0)


def link_within_the_directory(p):
    p.data.symlink_to(p.data.rename(p.data.with_name("moved")).name)
    p.fetch([0], [[0]]).chunks(0)


def linked_directory(p):
    links = [path.with_name(f"link-{path.name}") for path in p.dirs]
    for link, path in zip(links, p.dirs, strict=True):
        link.symlink_to(path)
    p.register(dirs=links).fetch([0], [[0]]).chunks(0)


def removed_stranger(p):
    file = p.files.path("notes.txt")
    file.touch()
    p.remove(file.name).note(file.exists())


def replaced_output(p):
    p.fetch([0], [[1]]).chunks(0)
    for name in ("shuffle_0_0_0.data", "shuffle_0_0_0.index"):
        p.files.path(name).rename(p.files.path(f"{name}.old"))
    p.files.write(0, 0, [b"dd", b"eeeeeeee", b"", b"ff"])
    p.fetch([0], [[1]]).chunks(0)


def short_data_file(p):
    p.data.write_bytes(A)
    p.fetch([0], [[1]]).chunks(0)


def long_data_file(p):
    p.data.write_bytes(A + B + C + b"more")
    p.fetch([0], [[1]]).chunks(0)


def missing_data_file(p):
    p.data.unlink()
    p.fetch([0], [[1]]).chunks(0)


def long_map_id(ask):
    return lambda p: (p.files.write(0, 2**40, [A]), ask(p))


def upload_stream(p):
    p.exchange(frame(Frame.UPLOAD_STREAM, i64(1) + blob(b"\x06" + text("b") + blob(b"")) + i64(0)))


def merged_meta(p):
    p.exchange(frame(Frame.MERGED_META_REQUEST, i64(1) + text(p.app) + i32(0) * 3))


# Name: (case, outcomes on both). Unless they end in CLOSES, the connection serves on.
SAME = {
    "chunks": (lambda p: p.fetch([1, 0], [[1], [3, 0]]).chunks(0, 1, 2), [THREE, LARGE, C, A]),
    "streams": (lambda p: p.fetch([1], [[1, 0]]).streams(0, 1), [TWO, LARGE, C]),
    "chunk, then stream": (lambda p: p.fetch([0], [[0, 1]]).chunks(0).streams(1), [TWO, A, B]),
    "pipelined chunks": (pipelined_chunks, [THREE, C, A, B]),
    "interleaved streams": (interleaved_streams, [TWO, A, ONE, C, B]),
    "repeated block": (lambda p: p.fetch([0, 0], [[1], [1]]).chunks(0, 1), [TWO, B, B]),
    "empty block": (lambda p: p.fetch([0], [[2, 2]]).chunks(0).streams(1), [TWO, b"", b""]),
    "batch": (lambda p: p.fetch([0], [[1, 4]], batch=True).chunks(0), [ONE, B + C]),
    "empty batch": (lambda p: p.fetch([0], [[1, 1]], batch=True).chunks(0), [ONE, b""]),
    "backward batch": (lambda p: p.fetch([0], [[2, 1]], batch=True).chunks(0), [ONE, FAILS]),
    "batch past the end": (lambda p: p.fetch([0], [[0, 5]], batch=True).chunks(0), [ONE, FAILS]),
    "long map id": (long_map_id(lambda p: p.fetch([2**40], [[0]]).chunks(0)), [ONE, A]),
    "old protocol": (lambda p: p.open("shuffle_0_1_0", "shuffle_0_0_1").chunks(0, 1), [TWO, C, B]),
    "RDD block": (lambda p: p.open("rdd_3_4", "rdd_3_4").chunks(0).streams(1), [TWO, B, B]),
    "missing RDD block": (lambda p: p.open("rdd_3_5").chunks(0), [ONE, FAILS]),
    "no blocks": (lambda p: p.open(), [FAILS]),
    "unknown kind of block": (lambda p: p.open("broadcast_1"), [FAILS]),
    "block id with a path": (lambda p: p.open("shuffle_0_../0_0"), [FAILS]),
    "mixed kinds": (lambda p: p.open("shuffle_0_0_0", "rdd_3_4"), [FAILS]),
    "mixed shuffles": (lambda p: p.open("shuffle_0_0_0", "shuffle_1_0_0"), [FAILS]),
    "unknown executor": (lambda p: p.fetch([0], [[0]], executor="9").chunks(0), [ONE, FAILS]),
    "unknown map": (lambda p: p.fetch([7], [[0]]).streams(0), [ONE, FAILS]),
    "reducer past the end": (lambda p: p.fetch([0], [[4]]).chunks(0), [ONE, FAILS]),
    "negative reducer": (lambda p: p.fetch([0], [[-1]]).chunks(0), [ONE, FAILS]),
    "out of order": (
        lambda p: p.fetch([0], [[0, 1]]).chunks(1, 0, 0, 1),
        [TWO, FAILS, A, FAILS, B],
    ),
    "chunk past the end": (lambda p: p.fetch([0], [[0]]).chunks(0, 1), [ONE, A, FAILS]),
    "unknown stream": (lambda p: p.chunks(0).streams(0), [FAILS, FAILS]),
    "malformed stream id": (lambda p: p.stream("jars/a.jar"), [FAILS]),
    "another connection's stream": (stream_of_another_connection, [FAILS]),
    "link out of the directory": (link_out_of_the_directory, [ONE, FAILS]),
    "registering again": (
        lambda p: p.register(dirs=[p.dirs[0] / "new"]).fetch([0], [[0]]).chunks(0),
        [OK, ONE, FAILS],
    ),
    "any shuffle manager": (lambda p: p.register(manager="Other"), [OK]),
    "push's shuffle manager": (lambda p: p.register(manager=PUSH_MANAGER), [OK]),
    "directory outside the roots": (lambda p: p.register(dirs=[p.server.folder]), [FAILS]),
    "climbing out of a root": (lambda p: p.register(dirs=[p.server.local_dir / ".."]), [FAILS]),
    "one-way registration": (one_way_registration, [OK, ONE, A]),
    "local directories": (lambda p: p.local_dirs("1"), ["its directories"]),
    "local directories, one unknown": (lambda p: p.local_dirs("1", "9"), [FAILS]),
    "merger's directories": (lambda p: p.local_dirs("shuffle-push-merger"), [FAILS]),
    "removal": (removed_files, ["2 removed", False, ONE, FAILS]),
    "removal of paths": (lambda p: p.remove("", "..", "../two", "a\0b"), ["0 removed"]),
    "removal, unknown executor": (lambda p: p.remove("rdd_3_4", executor="9"), [FAILS]),
    "sound block": (lambda p: p.write_checksums().diagnose(zlib.adler32(B)), [PASS]),
    "sound block, CRC32": (
        lambda p: p.write_checksums("CRC32", zlib.crc32).diagnose(zlib.crc32(B), "CRC32"),
        [PASS],
    ),
    "damage on the way": (lambda p: p.write_checksums().diagnose(1), [NETWORK]),
    "damage on disk": (damaged_block, [DISK]),
    "no checksums": (lambda p: p.diagnose(1), [UNKNOWN]),
    "unknown checksum": (lambda p: p.diagnose(1, "MD5"), [UNSUPPORTED]),
    "diagnosis past the end": (lambda p: p.write_checksums().diagnose(1, reducer=4), [FAILS]),
    "diagnosis, unknown executor": (lambda p: p.diagnose(1, executor="9"), [FAILS]),
    "empty message": (lambda p: p.rpc(b""), [FAILS]),
    "unknown message": (lambda p: p.rpc(b"\x63"), [FAILS]),
    "cut message": (lambda p: p.rpc(p.message(0)[:-1]), [FAILS]),
    "huge count": (lambda p: p.rpc(p.message(0, i32(2**31 - 1))), [FAILS]),
    "negative count": (lambda p: p.rpc(p.message(0, i32(-1))), [FAILS]),
    "trailing bytes": (lambda p: p.rpc(p.message(0, i32(1), text("rdd_3_4"), b"more")), [ONE]),
    "reply as a request": (lambda p: p.rpc(b"\x03" + i64(1) + i32(1)), [FAILS]),
    "block upload": (lambda p: p.rpc(p.message(1, text("b"), blob(A), blob(B))), [FAILS]),
    "Mesos driver": (lambda p: p.rpc(b"\x04" + text(p.app) + i64(1000)), [FAILS]),
    "Mesos heartbeat": (lambda p: p.send(frame(Frame.ONE_WAY, blob(b"\x05" + text(p.app)))), []),
    "finalizing, push off": (lambda p: p.rpc(b"\x0d" + text(p.app) + i32(0) * 3), [FAILS]),
    "merged metadata, push off": (merged_meta, [FAILS]),
    "SASL, authentication off": (lambda p: p.rpc(b"\xea" + text(p.app) + blob(b"")), [FAILS]),
    "reply frame": (lambda p: p.send(frame(Frame.RPC_RESPONSE, i64(1) + blob(b""))), []),
    "unknown frame": (lambda p: p.send(frame(99, b"")), [CLOSES]),
    "cut frame": (lambda p: p.send(frame(Frame.CHUNK_REQUEST, i32(0))), [CLOSES]),
    "frame of no length": (lambda p: p.send(i64(8)), [CLOSES]),
    "frame of negative length": (lambda p: p.send(i64(-1)), [CLOSES]),
    "frame of 4 GiB": (lambda p: p.send(i64(2**32)), [CLOSES]),
}

# The row's first cell in docs/compatibility.md: (case, outcomes on stock, outcomes on faro).
DIFFERENT = {
    "A map output is replaced": (
        replaced_output,
        [ONE, B, ONE, b"eeeeee"],
        [ONE, B, ONE, b"eeeeeeee"],
    ),
    "A data file is shorter than its index says": (short_data_file, [ONE, CLOSES], [ONE, FAILS]),
    "A data file is longer than its index says": (long_data_file, [ONE, B], [ONE, FAILS]),
    "A data file is missing": (missing_data_file, [ONE, CLOSES], [ONE, FAILS]),
    "A shuffle file is a symbolic link": (link_within_the_directory, [ONE, A], [ONE, FAILS]),
    "A registered directory is a symbolic link": (linked_directory, [OK, ONE, A], [OK, ONE, FAILS]),
    "A registered directory has `..` in it": (
        lambda p: p.register(dirs=[p.dirs[0] / ".." / "two"]),
        [OK],
        [FAILS],
    ),
    "A registered directory is relative": (
        lambda p: p.register(dirs=[p.dirs[0].relative_to(p.server.folder)]),
        [OK],
        [FAILS],
    ),
    "`RemoveBlocks` names a file that is no shuffle or RDD block": (
        removed_stranger,
        ["1 removed", False],
        ["0 removed", True],
    ),
    "`FetchShuffleBlocks` names no block": (lambda p: p.fetch([], []), ["0 chunks"], [FAILS]),
    "Chunks after one that failed": (
        lambda p: p.fetch([7, 0], [[0], [0]]).chunks(0, 1),
        [TWO, FAILS, FAILS],
        [TWO, FAILS, A],
    ),
    "A map with no reduce ids": (
        lambda p: p.fetch([1, 0], [[], [0]]).chunks(0),
        [ONE, FAILS],
        [ONE, A],
    ),
    "A batch id in `OpenBlocks`": (
        lambda p: p.open("shuffle_0_0_0_2").chunks(0),
        [FAILS, FAILS],
        [ONE, A + B],
    ),
    "A map id above 2³¹ in `OpenBlocks`": (
        long_map_id(lambda p: p.open(f"shuffle_0_{2**40}_0").chunks(0)),
        [FAILS, FAILS],
        [ONE, A],
    ),
    "An upload is refused": (upload_stream, [FAILS, CLOSES], [FAILS]),
    "A registration with no directories": (lambda p: p.register(dirs=[]), [OK], [FAILS]),
    "A registration with no sub-directories": (lambda p: p.register(sub_dirs=0), [OK], [FAILS]),
    "An executor named twice in `GetLocalDirsForExecutors`": (
        lambda p: p.local_dirs("1", "1"),
        [FAILS],
        ["its directories"],
    ),
}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with Stock(tmp_path_factory.mktemp("stock")) as server:
        yield server


@pytest.fixture(scope="module")
def faro(tmp_path_factory):
    with Faro(tmp_path_factory.mktemp("faro")) as server:
        yield server


@pytest.mark.parametrize("name", SAME)
def test_faro_answers_as_stock_does(stock, faro, name):
    case, expected = SAME[name]
    assert outcomes(stock, case) == expected
    assert outcomes(faro, case) == expected


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_is_deliberate_and_documented(stock, faro, name):
    case, on_stock, on_faro = DIFFERENT[name]
    assert outcomes(stock, case) == on_stock
    assert outcomes(faro, case) == on_faro != on_stock
    assert f"\n| {name} |" in (REPOSITORY / "docs" / "compatibility.md").read_text()
