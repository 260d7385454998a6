"""The rows of warm blocks on 12 disks, with the floor beside stock and faro."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from ..servers import Server
from .rows import (
    CLIENT_CORE,
    CORE,
    KIB,
    MEDIUM,
    MIB,
    RATE,
    SMALL,
    Blocks,
    Goal,
    Row,
    Trial,
    on_many_disks,
)
from .trials import FLOOR, Comparison


def _row(name: str, work: str, trial: Trial, cost: Goal) -> Row:
    on_epoll = replace(trial, flag=("--io", "epoll"))
    goals = (cost, Goal(RATE), Goal(CLIENT_CORE))
    return Row(name, work, trial, goals, on_epoll, baseline_column="epoll")


def _size(name: str, blocks: Blocks, per_fetch: int = 128) -> Row:
    trial = on_many_disks(Trial(blocks), per_fetch)
    size = f"{blocks.bytes // KIB} KiB" if blocks.bytes < MIB else f"{blocks.bytes // MIB} MiB"
    return _row(name, f"{size}, {trial.per_fetch} blocks a fetch", trial, Goal(CORE, floors=1.2))


ROWS = (
    _size("4k-8", SMALL.blocks, per_fetch=8),
    _size("4k-128", SMALL.blocks),
    _size("16k", Blocks(16 * KIB, reducers=64)),
    _size("64k-8", MEDIUM.blocks, per_fetch=8),
    _size("64k-128", MEDIUM.blocks),
    _size("256k", Blocks(256 * KIB, reducers=4)),
    _size("1m", Blocks(MIB, reducers=1)),
    _size("4m", Blocks(4 * MIB, reducers=1, maps=64)),
    _row(
        "crowd",
        "4 KiB, 2 blocks a fetch, 1,000 connections",
        replace(on_many_disks(SMALL, per_fetch=2), connections=1000),
        Goal(CORE, within=-0.1),
    ),
)


class FloorComparison(Comparison):
    def _servers(self, row: Row, stack: ExitStack) -> Iterator[tuple[str, Server, Trial]]:
        floor = stack.enter_context(self.rig.start_floor(self.plan.floor_way))
        if not self.plan.with_stock and self.rig.warm_mode is None:
            # Only the client needs warming then, and the row's own load does that soonest.
            self.rig.warm_mode = row.trial.mode
            self._exercise(floor, [row.trial])
        if not self.plan.with_epoll and all(goal.within is None for goal in row.goals):
            row = replace(row, baseline=None)
        yield FLOOR, floor, row.trial
        yield from super()._servers(row, stack)
