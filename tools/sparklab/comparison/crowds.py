"""The rows of readers that are slow, stalled or greedy.

Spark's client reads whatever arrives at once, and one thread of it would share out its own time
rather than the server's. So the readers here are plain sockets, or `faro bench`.
"""

import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from .. import wire
from ..cache import ToolError
from ..process import DEADLINE_S, Process, wait_until
from ..servers import Server
from . import network, readers, usage
from .rig import Sample
from .rows import (
    COPIED,
    CORE,
    CPU,
    KIB,
    LOADED,
    MEDIUM,
    MEMORY,
    MORE_MEMORY,
    Blocks,
    Figure,
    Goal,
    Row,
    Trial,
)
from .trials import Comparison, Samples, with_paths

SHARE = Figure("share_percent", "% of the bytes that the one gets", more_is_better=True)
TOTAL = Figure("mb_per_s", "MB a second for both", more_is_better=True)

READER_BYTES_PER_S = 2e6
STALL_S = 3

_SLOW = Trial(replace(MEDIUM.blocks, disks=12), "slow", connections=100)
_SMALL = Blocks(16 * KIB, reducers=4, disks=12)
_GREEDY = Trial(_SLOW.blocks, "greedy", connections=100, flag=("--threads", "2"))


def _greedy(disks: int) -> Row:
    trial = replace(_GREEDY, blocks=replace(_GREEDY.blocks, disks=disks))
    work = f"An application with 1 connection beside one with 100, {disks} disks"
    return Row(f"fair-{disks}", work, trial, (Goal(SHARE, over=40),))


ROWS = (
    Row(
        "slow-64k",
        "100 readers at 2 MB/s, 64 KiB, 12 disks",
        _SLOW,
        (Goal(COPIED, under=10), Goal(LOADED), Goal(CPU, times=1.3), Goal(CORE, times=1.3)),
    ),
    Row(
        "slow-16k",
        "100 readers at 2 MB/s, 16 KiB, 12 disks",
        replace(_SLOW, blocks=_SMALL),
        (Goal(LOADED, under=1.1), Goal(CPU)),
    ),
    Row(
        "stalled",
        "1,000 stalled readers of 16 KiB blocks, 12 disks, 64 loops",
        Trial(_SMALL, "stall", connections=1000, flag=("--threads", "64")),
        (Goal(MEMORY, under=128), Goal(MORE_MEMORY)),
    ),
    _greedy(12),
    _greedy(24),
    Row(
        "fair-link",
        "An application with 1 connection beside one with 100, a link of 1 Gbit/s",
        replace(_GREEDY, link_mbit=1000),
        # A share is easily won by leaving the link idle.
        (Goal(SHARE, over=35), Goal(TOTAL)),
    ),
)


class CrowdComparison(Comparison):
    def measure(self, row: Row) -> Samples:
        with ExitStack() as stack:
            if row.trial.kind == "stall":
                starters = self._starters(row.trial).items()
                contenders = {k: partial(self._stall, start, row.trial) for k, start in starters}
            else:
                run = self._read_slowly if row.trial.kind == "slow" else self._compete
                servers = self._servers(row, stack)
                contenders = {
                    label: partial(run, server, trial) for label, server, trial in servers
                }
            return self._alternate(contenders, self.plan.runs)

    def _register(self, server: Server, blocks: Blocks) -> None:
        dirs = self.rig.data(blocks)
        usage.preload(dirs)
        readers.register(server, blocks.name, dirs)

    def _read_slowly(self, server: Server, trial: Trial, _run: int) -> Sample:
        blocks, pid = trial.blocks, server.process.pid
        # Longer than other runs, since the sockets' buffers hold up to two seconds' worth.
        count = max(1, int(2.5 * self.plan.seconds * READER_BYTES_PER_S / blocks.bytes))
        self._register(server, blocks)

        def read() -> Sample:
            with self.rig.on_client_cpu(), ExitStack() as stack:
                crowd = []
                cpu, core = usage.cpu_seconds(pid), usage.busy_seconds(self.rig.server_cpu)
                for number in range(trial.connections):
                    peer = stack.enter_context(wire.Connection(server.port, server.host))
                    # Or the kernel would take in the whole fetch on the reader's behalf.
                    peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * KIB)
                    wanted = [
                        (n % blocks.maps, 1 + (number + n // blocks.maps) % blocks.reducers)
                        for n in range(count)
                    ]
                    crowd.append(_SlowReader(peer, blocks, wanted))
                for reader in crowd:
                    reader.ask()
                _read_at_rate(crowd)
                cpu = usage.cpu_seconds(pid) - cpu
                core = usage.busy_seconds(self.rig.server_cpu) - core
            sent = count * trial.connections
            return {CPU.key: cpu / sent * 1e6, CORE.key: core / sent * 1e6}

        return with_paths(server, read)

    def _stall(self, start: Callable[[int], Server], trial: Trial, _run: int) -> Sample:
        """Each run has a new process, because an allocator keeps what an earlier run freed."""
        blocks = trial.blocks
        wanted = [(m, r + 1) for m in range(blocks.maps) for r in range(blocks.reducers)]
        request = readers.fetch_request(blocks.name, wanted)
        with start(0) as server, ExitStack() as stack:
            self._register(server, blocks)
            peers = [
                stack.enter_context(wire.Connection(server.port, server.host))
                for _ in range(trial.connections)
            ]
            readers.fetch(peers[0], blocks.name, wanted)
            at_rest = usage.reset_peak_mb(server.process.pid)
            requests = [readers.chunk_requests(peer, request, len(wanted)) for peer in peers]
            for peer, chunks in zip(peers, requests, strict=True):
                peer.socket.sendall(chunks)
            time.sleep(STALL_S)
            peak = usage.peak_mb(server.process.pid)
            return {MEMORY.key: peak, MORE_MEMORY.key: peak - at_rest}

    def _compete(self, server: Server, trial: Trial, _run: int) -> Sample:
        """The kernel's counts give both applications' bytes over the very same seconds."""
        with ExitStack() as stack:
            if trial.link_mbit:
                stack.enter_context(network.capped(self.rig.link, trial.link_mbit))
            benches = [
                self._start_bench(server, trial.blocks, connections, stack)
                for connections in (1, trial.connections)
            ]

            def received() -> list[int]:
                counts = network.received_bytes(server.port)
                for bench in benches:
                    if bench.child.poll() is not None:
                        raise bench.failure("the bench failed")
                return [counts[bench.pid] for bench in benches]

            wait_until("both applications' first blocks", lambda: min(received()) > 1e6)
            # faro does not cache what it knows of files that are under a second old.
            time.sleep(1.5)
            before, began = received(), time.monotonic()
            time.sleep(self.plan.seconds)
            one, many = (now - then for now, then in zip(received(), before, strict=True))
            seconds = time.monotonic() - began
        return {
            SHARE.key: 100 * one / (one + many),
            TOTAL.key: (one + many) / seconds / 1e6,
        }

    def _start_bench(
        self, server: Server, blocks: Blocks, connections: int, stack: ExitStack
    ) -> Process:
        flags = (
            f"bench --server {server.address} --app with-{connections} --connections {connections} "
            f"--block-size {blocks.bytes} --open-streams 4 --data-size 48m --warmup 1h "
            f"--timeout 100s --client-cpus {self.rig.client_cpu}"
        )
        disks = [f"--local-dir={disk}" for disk in self.rig.disks(blocks.disks)]
        command = [str(self.plan.variants[0].binary), *flags.split(), *disks]
        bench = stack.enter_context(Process(command, self.rig.fresh_folder() / "bench.log"))
        # Lets it remove its data set.
        stack.callback(bench.terminate)
        return bench


class _SlowReader:
    """One fetch of equal blocks, read only as far as it is allowed."""

    _HEADER_BYTES = 21

    def __init__(self, peer: wire.Connection, blocks: Blocks, wanted: readers.Wanted) -> None:
        self._socket, self._blocks, self._wanted = peer.socket, blocks, wanted
        request = readers.fetch_request(blocks.name, wanted)
        self._requests = readers.chunk_requests(peer, request, len(wanted))
        self._reply = memoryview(bytearray(self._HEADER_BYTES + blocks.bytes))
        self._received, self._total = 0, len(wanted) * len(self._reply)

    @property
    def is_done(self) -> bool:
        return self._received == self._total

    def ask(self) -> None:
        self._socket.sendall(self._requests)
        self._socket.setblocking(False)

    def read_up_to(self, allowed: int) -> None:
        with contextlib.suppress(BlockingIOError):
            while (room := min(allowed, self._total) - self._received) > 0:
                filled = self._received % len(self._reply)
                count = self._socket.recv_into(self._reply[filled : filled + room])
                if count == 0:
                    raise ToolError("the service closed a slow reader's connection")
                self._received += count
                if filled + count == len(self._reply):
                    self._check()

    def _check(self) -> None:
        header, body = self._reply[: self._HEADER_BYTES], self._reply[self._HEADER_BYTES :]
        if header[:9] != wire.i64(len(self._reply)) + bytes([wire.Frame.CHUNK_SUCCESS]):
            raise ToolError(f"a slow reader was sent {bytes(self._reply[:200])!r}")
        block = self._wanted[int.from_bytes(header[17:])]
        for offset in (0, len(body) - 8):
            if int.from_bytes(body[offset : offset + 8]) != self._blocks.word(*block, offset):
                raise ToolError(f"a slow reader was sent wrong bytes for block {block}")


def _read_at_rate(crowd: Sequence[_SlowReader]) -> None:
    began = time.monotonic()
    while crowd := [reader for reader in crowd if not reader.is_done]:
        if (elapsed := time.monotonic() - began) > DEADLINE_S:
            raise ToolError(f"{len(crowd)} slow readers never got all of their blocks")
        for reader in crowd:
            reader.read_up_to(int(elapsed * READER_BYTES_PER_S))
        time.sleep(0.005)
