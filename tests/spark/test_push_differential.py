"""The same pushes go to faro and to stock's merger, and must give the same replies and files."""

import random
import struct
from collections import Counter

import pytest

from sparklab import Faro, Stock, wait_until, wire
from sparklab.layout import files_under
from sparklab.push import CHUNK_SIZE, MERGING
from sparklab.wire import Frame, array, blob, frame, i32, i64, text

CONF = {**MERGING, CHUNK_SIZE: "300"}
MANAGER = wire.SORT_MANAGER + ':{"mergeDir":"merge_manager_1","attemptId":"1"}}}'
ATTEMPT, SUB_DIRS, SHUFFLES, REDUCERS = 1, 4, 4, 5
# Runs, gaps, and a second container of the bitmap.
MAPS = [*range(12), 500, 70_000]
FAILS, STALE = "failure reply", b"stale shuffle block fetch request"


def split_bitmap(data):
    """The values of the Roaring bitmap that `data` starts with, and the rest. No bitsets."""
    cookie, count = struct.unpack_from("<HH", data)
    if cookie == 12347:
        count, at = count + 1, 4 + (count + 8) // 8
        runs = int.from_bytes(data[4:at], "little")
    else:
        (count,), at, runs = struct.unpack_from("<I", data, 4), 8, 0
    heads = list(struct.iter_unpack("<HH", data[at : at + 4 * count]))
    at += 4 * count * (1 if runs and count < 4 else 2)
    values = []
    for place, (high, last) in enumerate(heads):
        if runs >> place & 1:
            end = at + 2 + 4 * struct.unpack_from("<H", data, at)[0]
            spans = struct.iter_unpack("<HH", data[at + 2 : end])
            lows = [low for start, more in spans for low in range(start, start + more + 1)]
        else:
            end = at + 2 * (last + 1)
            lows = struct.unpack_from(f"<{last + 1}H", data, at)
        values += [high << 16 | low for low in lows]
        at = end
    return values, data[at:]


def statuses(body):
    """Each partition's maps and size. Stock lists them in the order of a hash table."""
    bitmaps, rest, count = [], body[13:], int.from_bytes(body[9:13])
    while len(bitmaps) < count:
        maps, rest = split_bitmap(rest)
        bitmaps.append(maps)
    numbers = struct.unpack(f">4x{count}i4x{count}q", rest)
    return body[:9], sorted(zip(numbers[:count], bitmaps, numbers[count:], strict=True))


class Pusher:
    """An application's executor and driver, on one connection."""

    def __init__(self, server, connection, app):
        self.connection, self.app, self.home = connection, app, server.local_dir / app
        disks = [self.home / name for name in ("one", "two")]
        for disk, number in ((disk, number) for disk in disks for number in range(SUB_DIRS)):
            (disk / "merge_manager_1" / f"{number:02x}").mkdir(parents=True)
        dirs = [disk / "blockmgr" for disk in disks]
        for folder in dirs:
            folder.mkdir()
        assert not connection.rpc(wire.register_executor(app, "1", dirs, SUB_DIRS, MANAGER)).body

    def message(self, kind, *numbers):
        return bytes([kind]) + text(self.app) + b"".join(map(i32, (ATTEMPT, *numbers)))

    def exchange(self, raw):
        self.connection.socket.sendall(raw)
        return self.connection.receive()

    def push(self, shuffle, merge, map_index, reducer, block):
        meta = blob(self.message(12, shuffle, merge, map_index, reducer, 0))
        return self.exchange(frame(Frame.UPLOAD_STREAM, i64(1) + meta + i64(len(block))) + block)

    def finalize(self, shuffle, merge):
        reply = self.connection.rpc(self.message(13, shuffle, merge))
        return FAILS if reply.kind == Frame.RPC_FAILURE else statuses(reply.body)

    def read(self, shuffle, merge, reducer):
        """The partition's meta and chunks."""
        ids = i32(shuffle) + i32(merge)
        request = i64(1) + text(self.app) + ids + i32(reducer)
        meta = self.exchange(frame(Frame.MERGED_META_REQUEST, request))
        if meta.kind == Frame.RPC_FAILURE:
            return STALE if STALE in meta.body else FAILS
        chunks = range(int.from_bytes(meta.body[:4]))
        wanted = array(i32, [reducer]) + i32(1) + array(i32, chunks)
        request = b"\x0f" + text(self.app) + text("shuffle-push-merger") + ids + wanted
        stream = int.from_bytes(self.connection.rpc(request).body[1:9], signed=True)
        return meta.body, [self.connection.chunk(stream, chunk).body for chunk in chunks]

    def remove(self, shuffle):
        self.connection.socket.sendall(frame(Frame.ONE_WAY, blob(self.message(19, shuffle, -1))))
        wait_until("the removal", lambda: not self.paths(shuffle, "*"), 60)

    def paths(self, shuffle, merge):
        return files_under(self.home, f"shuffleMerged_{self.app}_{shuffle}_{merge}_*")

    def files(self, shuffle, merge):
        paths = self.paths(shuffle, merge)
        return {str(path.relative_to(self.home)): path.read_bytes() for path in paths}


def conversation(server, seed):
    """Pushes that are new, repeated, late and stale, between finalizations and reruns."""
    choose, seen = random.Random(seed), []
    current, finalized = Counter(), set()

    def finalize(shuffle, merge):
        seen.append(pusher.finalize(shuffle, merge))
        if seen[-1] != FAILS:
            finalized.add((shuffle, merge))
            seen.append(pusher.files(shuffle, merge))
            seen.extend(pusher.read(shuffle, merge, reducer) for reducer in range(REDUCERS + 1))
            if merge > 0:
                seen.append(pusher.read(shuffle, merge - 1, 0))

    with wire.Connection(server.port) as connection:
        pusher = Pusher(server, connection, f"app-{seed}")
        for _ in range(600):
            shuffle = choose.randrange(SHUFFLES)
            is_over = (shuffle, current[shuffle]) in finalized
            current[shuffle] += choose.random() < (0.2 if is_over else 0.01)
            merge = max(0, current[shuffle] - (choose.random() < 0.05))
            if choose.random() < 0.02:
                finalize(shuffle, merge)
            else:
                block = choose.randbytes(choose.randint(1, 250))
                place = choose.choice(MAPS), choose.randrange(REDUCERS)
                seen.append(pusher.push(shuffle, merge, *place, block))
        for shuffle in range(SHUFFLES):
            finalize(shuffle, current[shuffle])
        # A shuffle with one merge, since stock would leave the files of earlier ones.
        pusher.push(SHUFFLES, 0, 0, 0, b"a")
        finalize(SHUFFLES, 0)
        pusher.remove(SHUFFLES)
        seen += [pusher.push(SHUFFLES, 0, 1, 0, b"b"), pusher.read(SHUFFLES, 0, 0)]
    return seen


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mergers")
    with Stock(folder / "stock", CONF) as stock, Faro(folder / "faro", CONF) as faro:
        yield stock, faro


@pytest.mark.parametrize("seed", range(5))
def test_faro_merges_as_stock_does(servers, seed):
    on_stock, on_faro = (conversation(server, seed) for server in servers)
    for step, (expected, seen) in enumerate(zip(on_stock, on_faro, strict=True)):
        assert seen == expected, f"step {step}"
    assert {reply.body[1] for reply in on_stock if isinstance(reply, wire.Reply)} == {0, 1, 3}
    assert STALE in on_stock
    assert sum(len(files) for files in on_stock if isinstance(files, dict)) > 50
