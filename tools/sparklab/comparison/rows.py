"""What is measured, and what faro should reach."""

from dataclasses import dataclass, replace
from typing import Literal

KIB, MIB = 1 << 10, 1 << 20

Mode = Literal["plain", "sasl", "ctr", "gcm", "tls", "merging"]
Kind = Literal[
    "warm", "cold", "paced", "start", "job", "push", "unmerged", "merged", "slow", "stall", "greedy"
]


@dataclass(frozen=True)
class Blocks:
    """A data set: one file for each map, holding one block for each reducer."""

    bytes: int
    reducers: int
    maps: int = 256
    disks: int = 1
    executors: int = 1
    uneven: bool = False
    """Whether the blocks have from a half to one and a half times `bytes`."""

    @property
    def name(self) -> str:
        return f"{self.maps}x{self.reducers}x{self.bytes}-{self.disks}-{self.executors}"

    def word(self, map_id: int, reducer: int, offset: int) -> int:
        """The 8 bytes that `Blocks.java` puts there, if the blocks are even."""
        place = (map_id * self.reducers + reducer) * self.bytes + offset
        return place * 0x9E3779B97F4A7C15 % 2**64


@dataclass(frozen=True)
class Trial:
    blocks: Blocks
    kind: Kind = "warm"
    connections: int = 4
    streams: int = 1
    """Fetches in flight on each connection."""
    mode: Mode = "plain"
    flag: tuple[str, ...] = ()
    """A flag for faro, and its value if it takes one."""
    per_fetch_max: int = 128
    link_mbit: int | None = None
    """A cap on what the servers' side can send."""

    @property
    def per_fetch(self) -> int:
        """Spark aims at fetches of a fifth of 48 MiB."""
        return min(self.per_fetch_max, 48 * MIB // 5 // self.blocks.bytes)


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    more_is_better: bool = False
    of_baseline: bool = False
    """Whether a server that also ran as a baseline is shown with that run's figure."""


CPU = Figure("cpu_us_per_block", "µs of CPU a block")
CORE = Figure("core_us_per_block", "µs of the server's core a block")
CLIENT_CORE = Figure("client_core_us_per_block", "µs of the client's core a block")
RATE = Figure("blocks_per_s", "blocks a second", more_is_better=True)
P50 = Figure("p50_ms", "ms, median of a fetch")
P99 = Figure("p99_ms", "ms, p99 of a fetch")
MEMORY = Figure("resident_mb", "MB resident")
MORE_MEMORY = Figure("more_mb", "MB more resident, at the peak")
COPIED = Figure("gather_percent", "% of the bytes copied")
LOADED = Figure("loaded_per_byte", "bytes loaded for each byte sent")
READ = Figure("read_s", "s to read it all")
START = Figure("start_ms", "ms")
JOB = Figure("job_s", "s for the job")
JOB_CPU = Figure("job_cpu_s", "s of the service's CPU")


@dataclass(frozen=True)
class Goal:
    """One line of the table. With no target, the figure is only reported."""

    figure: Figure
    times: float | None = None
    """faro is at least so many times better than stock."""
    under: float | None = None
    """faro's figure is below this."""
    over: float | None = None
    """faro's figure is at least this."""
    within: float | None = None
    """faro's figure is at most this share above its own in the row's baseline."""
    floors: float | None = None
    """faro's figure is at most so many times the floor's."""


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    trial: Trial
    goals: tuple[Goal, ...]
    baseline: Trial | None = None
    """Run on faro in turn with the trial, so that both meet the same noise."""
    baseline_column: str | None = None
    """If the baseline has a column of its own in the table, its name."""

    def scaled(self, share: float) -> "Row":
        """The same row with that share of the maps."""

        def scale(trial: Trial) -> Trial:
            maps = max(trial.blocks.executors, round(trial.blocks.maps * share))
            return replace(trial, blocks=replace(trial.blocks, maps=maps))

        baseline = self.baseline and scale(self.baseline)
        return replace(self, trial=scale(self.trial), baseline=baseline)


SMALL = Trial(Blocks(4 * KIB, reducers=64))
MEDIUM = Trial(Blocks(64 * KIB, reducers=16))

_FLAT = (Goal(CPU, within=0.25),)
_ENCRYPTED = (Goal(CPU, times=2), Goal(RATE))


def on_many_disks(trial: Trial, per_fetch: int) -> Trial:
    return replace(trial, blocks=replace(trial.blocks, disks=12), per_fetch_max=per_fetch)


def _busy(disks: int) -> Row:
    on_one = replace(MEDIUM, connections=100, flag=("--threads", "2"))
    trial = replace(on_one, blocks=replace(on_one.blocks, disks=disks))
    goals = (*_FLAT, Goal(Figure(CPU.key, "the same with faro on 1 disk", of_baseline=True)))
    return Row(f"busy-{disks}", f"64 KiB, 100 connections, {disks} disks", trial, goals, on_one)


WORKER_ROWS = (
    Row(
        "memory",
        "4 KiB, 12 disks, 2 loops",
        replace(on_many_disks(SMALL, per_fetch=128), flag=("--threads", "2")),
        (Goal(MEMORY, under=32),),
    ),
    _busy(12),
    _busy(24),
)


def _read_ahead_cost(trial: Trial) -> Row:
    kib, spread = trial.blocks.bytes // KIB, on_many_disks(trial, per_fetch=8)
    work = f"{kib} KiB, warm, 12 disks, 8 blocks a fetch"
    without = Figure(CPU.key, "the same with `--no-read-ahead`", of_baseline=True)
    goals = (Goal(CPU, within=0.05), Goal(without))
    return Row(f"ahead-{kib}k", work, spread, goals, replace(spread, flag=("--no-read-ahead",)))


READ_AHEAD_COST_ROWS = (_read_ahead_cost(SMALL), _read_ahead_cost(MEDIUM))

OTHER_ROWS = (
    Row(
        "cold-16k",
        "16 KiB, cold",
        Trial(Blocks(16 * KIB, reducers=256), "cold"),
        (Goal(RATE, times=2), Goal(CPU)),
    ),
    Row(
        "cold-1m",
        "1 MiB, cold, `--transfer splice`",
        Trial(Blocks(MIB, reducers=4), "cold", flag=("--transfer", "splice")),
        (Goal(RATE, times=1), Goal(CPU)),
    ),
    Row(
        "p99",
        "4 KiB, at a fixed rate",
        replace(SMALL, kind="paced"),
        (Goal(P99, times=3), Goal(P50)),
    ),
    Row("start", "Start to first reply", replace(SMALL, kind="start"), (Goal(START, under=100),)),
    Row("connections", "4 KiB, 40 connections", replace(SMALL, connections=40), _FLAT, SMALL),
    Row("streams", "4 KiB, 40 open streams", replace(SMALL, streams=10), _FLAT, SMALL),
    Row("files", "4 KiB, 20,000 map files", Trial(Blocks(4 * KIB, 4, 20_000)), (Goal(CPU),)),
    Row(
        "job",
        "A whole job: 300 maps, 300 reducers, 2 KiB blocks",
        Trial(Blocks(2 * KIB, reducers=300, maps=300), "job"),
        (Goal(JOB), Goal(JOB_CPU)),
    ),
    Row("sasl", "64 KiB, SASL", replace(MEDIUM, mode="sasl"), (Goal(CPU, within=0.05),), MEDIUM),
    Row("ctr", "64 KiB, AES-CTR", replace(MEDIUM, mode="ctr"), _ENCRYPTED),
    Row("gcm", "64 KiB, AES-GCM", replace(MEDIUM, mode="gcm"), _ENCRYPTED),
    Row("tls", "64 KiB, TLS", replace(MEDIUM, mode="tls"), _ENCRYPTED),
)
