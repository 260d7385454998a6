"""What is measured, and what faro should reach."""

from dataclasses import dataclass, replace
from typing import Literal

KIB, MIB = 1 << 10, 1 << 20

Mode = Literal["plain", "sasl", "ctr", "gcm", "tls", "merging"]


@dataclass(frozen=True)
class Blocks:
    """A data set: one file for each map, holding one block for each reducer."""

    bytes: int
    reducers: int
    maps: int = 256

    @property
    def name(self) -> str:
        return f"{self.maps}x{self.reducers}x{self.bytes}"

    @property
    def per_fetch(self) -> int:
        """Spark aims at fetches of a fifth of 48 MiB."""
        return min(128, 48 * MIB // 5 // self.bytes)


@dataclass(frozen=True)
class Trial:
    blocks: Blocks
    kind: Literal["warm", "cold", "paced", "start", "job", "push", "unmerged", "merged"] = "warm"
    connections: int = 4
    streams: int = 1
    """Fetches in flight on each connection."""
    mode: Mode = "plain"
    flags: tuple[str, ...] = ()
    """Arguments for faro."""


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    more_is_better: bool = False


CPU = Figure("cpu_us_per_block", "µs of CPU a block")
RATE = Figure("blocks_per_s", "blocks a second", more_is_better=True)
P50 = Figure("p50_ms", "ms, median of a fetch")
P99 = Figure("p99_ms", "ms, p99 of a fetch")
MEMORY = Figure("resident_mb", "MB resident")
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
    within: float | None = None
    """faro's figure is at most this share above its own in the row's baseline."""


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    trial: Trial
    goals: tuple[Goal, ...]
    baseline: Trial | None = None
    """Run on faro in turn with the trial, so that both meet the same noise."""


SMALL = Trial(Blocks(4 * KIB, reducers=64))
MEDIUM = Trial(Blocks(64 * KIB, reducers=16))

_FLAT = (Goal(CPU, within=0.25),)
_ENCRYPTED = (Goal(CPU, times=2), Goal(RATE))

ROWS = (
    Row("4k", "4 KiB, warm", SMALL, (Goal(CPU, times=5), Goal(RATE, times=3))),
    Row("memory", "Memory under that load", SMALL, (Goal(MEMORY, under=30),)),
    Row("64k", "64 KiB, warm", MEDIUM, (Goal(CPU, times=2.5), Goal(RATE))),
    Row("4m", "4 MiB, warm", Trial(Blocks(4 * MIB, reducers=1)), (Goal(CPU, times=1), Goal(RATE))),
    Row(
        "cold-16k",
        "16 KiB, cold",
        Trial(Blocks(16 * KIB, reducers=256), "cold"),
        (Goal(RATE, times=2), Goal(CPU)),
    ),
    Row(
        "cold-1m",
        "1 MiB, cold, `--transfer splice`",
        Trial(Blocks(MIB, reducers=4), "cold", flags=("--transfer", "splice")),
        (Goal(RATE, times=1), Goal(CPU)),
    ),
    Row(
        "p99",
        "4 KiB, at a fixed rate",
        replace(SMALL, kind="paced"),
        (Goal(P99, times=3), Goal(P50)),
    ),
    Row("start", "Start to first reply", replace(SMALL, kind="start"), (Goal(START, under=100),)),
    Row(
        "epoll",
        "4 KiB, `--io epoll`",
        replace(SMALL, flags=("--io", "epoll")),
        (Goal(CPU, times=3),),
    ),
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
