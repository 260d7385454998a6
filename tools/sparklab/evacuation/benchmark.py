"""How fast a node's outputs move, and what that saves a job."""

import os
import struct
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from .. import wire
from ..cache import ToolError, run
from ..comparison.capped import CLOUD_VOLUME
from ..comparison.volumes import BYTES_PER_S, Volumes, keep_mounts_private
from ..layout import MapFiles
from ..process import Process
from ..toolchain import SPARK_4
from .cluster import PORT, Node, cluster

_APP, _PARTITIONS, _MIB = "benchmark", 200, 1 << 20

_RECEIVE = """
import socket, sys
listener = socket.create_server(("", 9000))
print("ready", flush=True)
peer, buffer = listener.accept()[0], memoryview(bytearray(1 << 20))
with open(sys.argv[1], "wb", buffering=0) as file:
    while count := peer.recv_into(buffer):
        file.write(buffer[:count])
"""
_SEND = """
import socket, sys, time
peer, start = socket.create_connection((sys.argv[1], 9000)), time.monotonic()
for name in sys.argv[2:]:
    peer.sendfile(open(name, "rb"))
peer.shutdown(socket.SHUT_WR)
peer.recv(1)
print(time.monotonic() - start)
"""


def _write_outputs(node: Node, count: int, size: int) -> None:
    folder = node.faro.local_dir / "blockmgr-1"
    blocks = [os.urandom(size // _PARTITIONS)] * _PARTITIONS
    files = MapFiles([folder])
    for number in range(count):
        files.write(0, number, blocks)
        files.path(f"shuffle_0_{number}_0.checksum.ADLER32").write_bytes(bytes(8 * _PARTITIONS))
    with wire.Connection(PORT, node.host.address) as connection:
        connection.rpc(wire.register_executor(_APP, "1", [folder]))


def _evict(node: Node) -> None:
    os.sync()
    for path in node.faro.local_dir.rglob("shuffle_*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _plain_copy_seconds(source: Node, peer: Node) -> float:
    """The same data over one TCP connection into one file: what the link and the disks allow."""
    _evict(source)
    target = peer.faro.local_dir / "plain-copy"
    receive: list[str | Path] = [*peer.host.prefix, sys.executable, "-c", _RECEIVE, target]
    with Process(receive, peer.faro.folder / "plain-copy.log") as receiver:
        receiver.wait_for("ready")
        send = [*source.host.prefix, sys.executable, "-c", _SEND, peer.host.address]
        seconds = float(run("copy the files", [*send, *source.data_files()]))
    target.unlink()
    return seconds


def _has_moved(node: Node, *, confirms: bool = False) -> bool:
    """Speak as the driver of an executor that has ended, whose shuffle 0 is still needed."""
    lists = [[], [], ["1"]] if confirms else [[], ["1"], []]
    executors = b"".join(wire.array(wire.text, ids) for ids in lists)
    watch = b"\x68" + wire.text(_APP) + wire.i32(600) + b"\0" + executors
    with wire.Connection(PORT, node.host.address) as connection:
        notice = connection.rpc(watch + b"\1" + wire.array(wire.i32, [0])).body
    return bool(struct.unpack_from(">i", notice, 1)[0])


def _evacuation_seconds(source: Node, peer: Node) -> float:
    """From the command's start until the driver is told of the move."""
    _evict(source)
    start = time.monotonic()
    with source.start_evacuation(peer) as evacuation:
        while not _has_moved(source) and evacuation.child.poll() is None:
            time.sleep(0.02)
        seconds = time.monotonic() - start
        _has_moved(source, confirms=True)
        if evacuation.wait() != 0 or len(peer.data_files()) != len(source.data_files()):
            raise evacuation.failure("the evacuation failed")
    return seconds


def large_files(
    folder: Path, binary: Path, mib: int, mbit_per_second: int, *, caps_disk: bool
) -> str:
    with ExitStack() as stack:
        disk, prefix = None, []
        if caps_disk:
            if not keep_mounts_private():
                raise ToolError("a capped disk needs root")
            volumes = stack.enter_context(Volumes(folder))
            [disk], prefix = volumes.disks(1), volumes.prefix
            volumes.cap(CLOUD_VOLUME)
        site = stack.enter_context(cluster(folder, binary=binary))
        source, peer = site.node("source", local_dir=disk, prefix=prefix), site.node("peer")
        source.host.cap(mbit_per_second * 10**6)
        _write_outputs(source, 32, mib * _MIB // 32)
        plain, taken = _plain_copy_seconds(source, peer), _evacuation_seconds(source, peer)
    origin = f" from a disk of {BYTES_PER_S // _MIB} MiB/s" if caps_disk else ""
    return (
        f"32 outputs, {mib:,} MiB in all,{origin} on a link of {mbit_per_second:,} Mbit/s: "
        f"{taken:.1f} s, or {mib / taken:,.0f} MiB/s. A plain copy made {mib / plain:,.0f} MiB/s, "
        f"so that is {plain / taken:.0%}."
    )


def small_files(folder: Path, binary: Path, count: int) -> str:
    with cluster(folder, binary=binary) as site:
        source, peer = site.node("source"), site.node("peer")
        _write_outputs(source, count, 10_000)
        taken = _evacuation_seconds(source, peer)
    return (
        f"{count:,} outputs of 10 kB, three files each: {taken:.1f} s, or {count / taken:,.0f}/s."
    )


def job(folder: Path, binary: Path, mib: int, *, evacuates: bool, follows_moves: bool) -> str:
    """The node that ran the map stage is lost before the reduce stage. Timeouts are Spark's."""
    maps = reducers = 32
    with cluster(folder, SPARK_4, binary=binary) as site:
        writer, reader = site.node("writer"), site.node("reader")
        site.start_worker(SPARK_4, writer)
        app = site.application(SPARK_4, writer, {"spark.faro.evacuation": str(follows_moves)})
        app.await_executors(1)
        block_bytes = mib * _MIB // (maps * reducers)
        written = app.write("s", maps=maps, reducers=reducers, block_bytes=block_bytes)
        site.start_worker(SPARK_4, reader)
        app.await_executors(2)
        start = time.monotonic()
        if evacuates:
            writer.evacuate(reader)
        notice = time.monotonic() - start
        writer.stop_daemon()
        app.await_executors(1)
        writer.lose()
        read = app.read("s")
        if not read.right:
            raise ToolError("the job's answer is wrong")
    setting = f"with no evacuation and spark.faro.evacuation={str(follows_moves).lower()}"
    how = f"after an evacuation of {notice:.1f} s" if evacuates else setting
    return (
        f"A job that shuffles {mib:,} MiB and loses a node {how}: "
        f"{written.seconds + notice + read.seconds:.1f} s in all, {read.map_tasks} maps rerun."
    )
