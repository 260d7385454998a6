"""The rows of push-based shuffle. A run is one whole shuffle, however long that takes."""

import itertools
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..cache import ToolError, run
from ..layout import SUB_DIRS
from ..process import wait_until
from . import usage
from .rig import Sample, Session, progress
from .rows import CORE, CPU, KIB, MEMORY, RATE, READ, Blocks, Figure, Goal, Mode, Row, Trial
from .trials import STOCK, Comparison, Samples

MERGED = Figure("merged_percent", "% of blocks merged", more_is_better=True)
FINALIZE = Figure("finalize_ms", "ms to finalize")

PUSH = Trial(Blocks(16 * KIB, reducers=200, maps=128), "push", mode="merging")

ROWS = (
    Row("push", "16 KiB, pushed", PUSH, (Goal(CPU, times=2), Goal(MERGED, times=1), Goal(RATE))),
    Row(
        "push-wide",
        "16 KiB, pushed to 10,000 partitions",
        replace(PUSH, blocks=Blocks(16 * KIB, reducers=10_000, maps=4)),
        (Goal(MEMORY, under=50), Goal(CPU), Goal(MERGED), Goal(FINALIZE)),
    ),
    Row("unmerged", "That shuffle, cold", replace(PUSH, kind="unmerged"), (Goal(READ), Goal(CPU))),
    Row(
        "merged",
        "The same, merged",
        replace(PUSH, kind="merged"),
        (Goal(READ), Goal(CPU, times=1.3), Goal(CORE, times=1.3)),
    ),
)

_shuffle_ids = itertools.count()


class PushComparison(Comparison):
    def measure(self, row: Row) -> Samples:
        with ExitStack() as stack:
            contenders = {}
            for label, server, trial in self._servers(row, stack):
                if label == STOCK and not _stock_can_open(trial.blocks):
                    progress("  stock is left out: it needs three descriptors a partition")
                    continue
                merger = Merger(stack.enter_context(self.rig.connect(server, trial)))
                if trial.kind == "push":
                    contenders[label] = merger.time_pushes
                    continue
                shuffle = stack.enter_context(merger.merged())[0] if trial.kind == "merged" else -1
                run("flush the merged files", ["sync", "--file-system", self.rig.local_dir])
                contenders[label] = partial(merger.time_cold_read, shuffle)
            # Unrecorded: lets the JVMs recompile for this kind of load.
            for contender in contenders.values():
                contender(0)
            return self._alternate(contenders, self.plan.runs)

    def _warm(self, mode: Mode) -> None:
        if self.rig.warm_mode == mode or not self.plan.with_stock:
            return
        self.rig.warm_mode = mode
        progress(f"  warming for {self.plan.warm_seconds:g} s")
        end = time.monotonic() + self.plan.warm_seconds
        with self.rig.connect(self.rig.shared_stock(mode), PUSH) as session:
            while time.monotonic() < end:
                with Merger(session).merged() as (shuffle, _):
                    for read in (shuffle, -1):
                        Merger(session).call("reduce", shuffle=read)


def _stock_can_open(blocks: Blocks) -> bool:
    return 3 * blocks.reducers + 1000 < resource.getrlimit(resource.RLIMIT_NOFILE)[1]


@dataclass(frozen=True)
class Merger:
    """One server, as the merger of its session's data set."""

    session: Session

    @property
    def pid(self) -> int:
        return self.session.server.process.pid

    @property
    def blocks(self) -> Blocks:
        return self.session.trial.blocks

    @property
    def folder(self) -> Path:
        return self.session.rig.disks(1)[0] / f"merge_manager_{self.pid}"

    def call(self, op: str, **arguments: object) -> dict[str, Any]:
        return self.session.rig.client.call(op, session=self.session.number, **arguments)

    @contextmanager
    def merged(self) -> Iterator[tuple[int, Sample]]:
        """Push every block and finalize. Gives the shuffle's id, and what that took."""
        for number in range(SUB_DIRS):
            (self.folder / f"{number:02x}").mkdir(parents=True, exist_ok=True)
        shuffle, count = next(_shuffle_ids), self.blocks.maps * self.blocks.reducers
        data, cpu = self.session.rig.data(self.blocks)[0], usage.cpu_seconds(self.pid)
        pushed = self.call("push", shuffle=shuffle, dir=str(data), merge_dir=self.folder.name)
        resident, began = usage.resident_mb(self.pid), time.perf_counter()
        merged = self.call("finalize", shuffle=shuffle)["merged"]
        sample = {
            "finalize_ms": (time.perf_counter() - began) * 1e3,
            "cpu_us_per_block": (usage.cpu_seconds(self.pid) - cpu) / count * 1e6,
            "blocks_per_s": count / pushed["seconds"],
            "merged_percent": 100 * merged / count,
            "resident_mb": max(resident, usage.resident_mb(self.pid)),
        }
        yield shuffle, sample
        self.call("remove", shuffle=shuffle)
        wait_until("the merged files to go", lambda: not any(self.folder.glob("*/*")))

    def time_pushes(self, _run: int) -> Sample:
        with self.merged() as (_, sample):
            return sample

    def time_cold_read(self, shuffle: int, _run: int) -> Sample:
        """A `shuffle` of -1 reads the original blocks."""
        usage.evict(self.session.rig.data(self.blocks))
        usage.evict([self.folder])
        cpu, read = usage.cpu_seconds(self.pid), usage.disk_bytes(self.pid)
        core = usage.busy_seconds(self.session.rig.server_cpu)
        seconds = self.call("reduce", shuffle=shuffle)["seconds"]
        core = usage.busy_seconds(self.session.rig.server_cpu) - core
        cpu, read = usage.cpu_seconds(self.pid) - cpu, usage.disk_bytes(self.pid) - read
        count = self.blocks.maps * self.blocks.reducers
        if read < count * self.blocks.bytes / 2:
            raise ToolError("a cold run hardly read the disk: choose a --dir that is not in memory")
        return {"read_s": seconds, CPU.key: cpu / count * 1e6, CORE.key: core / count * 1e6}
