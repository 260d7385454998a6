"""The rows of a real Spark SQL job whose shuffle is cold on a capped disk."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from ..application import Application, Tally
from ..push import PUSHING, WITHOUT_YARN
from ..servers import Faro, Server
from ..toolchain import SPARK_4
from . import usage
from .capped import AHEAD_USED, CLOUD_VOLUME, READS, SPINDLE, Stage, with_read_ahead
from .rig import Place, Sample, progress, settle
from .rows import JOB, JOB_CPU, KIB, Blocks, Figure, Goal, Row
from .trials import STOCK, Comparison, Samples, baseline_of

REDUCE = Figure("reduce_s", "s for the reduce stage")

_GOALS = (
    # 30% shorter.
    Goal(REDUCE, times=1.43),
    Goal(JOB),
    Goal(READS),
    Goal(AHEAD_USED),
    Goal(JOB_CPU),
    Goal(Figure(REDUCE.key, "s for the reduce stage, stock with push", of_baseline=True)),
    Goal(Figure(JOB.key, "s for the job, stock with push", of_baseline=True)),
)


def _row(name: str, maps: int, reads_per_s: int) -> Row:
    work = f"A SQL job: {maps} maps, 400 reducers, 8 KiB, {reads_per_s:,} reads a second"
    stage = Stage(Blocks(8 * KIB, reducers=400, maps=maps), "job", reads_per_s=reads_per_s)
    return Row(name, work, stage, _GOALS)


ROWS = (_row("sql-volume", 128, CLOUD_VOLUME), _row("sql-spindle", 24, SPINDLE))

# One executor stands for a cluster. It runs 200 reducers at once, over 12 connections. Each asks
# for 8 maps at a time, in the random order in which Spark would go from node to node.
_CLUSTER = {
    "spark.master": "local-cluster[1,200,4096]",
    "spark.executor.memory": "4g",
    "spark.shuffle.io.numConnectionsPerPeer": "12",
    "spark.reducer.maxBlocksInFlightPerAddress": "8",
    "spark.shuffle.readHostLocalDisk": "false",
    # With the other nodes' blocks, the partitions would be too large to be joined.
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    # Under `spark.testing`, a shuffle would be removed before its reduce stage.
    "spark.sql.classic.shuffleDependency.fileCleanup.enabled": "false",
}
# Under any other name than its own host's, an executor asks the service for merged chunks.
_PUSHING = {**PUSHING, **WITHOUT_YARN, "merger.host": "localhost"}

_names = map(str, itertools.count())


@dataclass(frozen=True)
class Shuffle:
    name: str
    map_stage: Tally


@dataclass(frozen=True)
class Cluster:
    server: Server
    application: Application
    pushes: bool

    def write(self, blocks: Blocks) -> Shuffle:
        name = next(_names)
        shape = {"maps": blocks.maps, "reducers": blocks.reducers, "block_bytes": blocks.bytes}
        shuffle = Shuffle(name, self.application.run("rank", name=name, **shape))
        if shuffle.map_stage.failed_tasks:
            raise self.application.failure(f"a map task failed: {shuffle.map_stage}")
        # Or writing this shuffle back would slow the next one.
        settle([self.server.local_dir])
        return shuffle

    def read(self, shuffle: Shuffle) -> Tally:
        """Run the reduce stage, and make sure that every byte came through the service."""
        server, written = self.server, shuffle.map_stage.shuffle_bytes_written
        total = written + (server.metrics().served_bytes() if isinstance(server, Faro) else 0)
        tally = self.application.read(shuffle.name)
        # With push on, Spark reads the few blocks that were not merged from its own host's disk.
        local = tally.local_bytes if self.pushes and tally.local_bytes < written / 10 else 0
        if not tally.clean or tally.remote_bytes + local != written:
            raise self.application.failure(f"{written} bytes were not all fetched cleanly: {tally}")
        if self.pushes and (tally.merged_fallbacks or not tally.remote_merged_chunks):
            raise self.application.failure(f"the job did not read merged chunks: {tally}")
        if isinstance(server, Faro) and server.served_bytes(total) != total:
            raise server.process.failure("faro did not serve the bytes that Spark fetched")
        return tally


class SqlComparison(Comparison):
    def measure(self, row: Row) -> Samples:
        stage = row.trial
        assert isinstance(stage, Stage)
        contenders = {}
        for label, cluster in self._clusters.items():
            progress(f"  {label}: running the map stages, and warming")
            spare, *shuffles = (cluster.write(stage.blocks) for _ in range(1 + self.plan.runs))
            # An executor would read its own files without the service.
            cluster.application.kill_executors()
            end = time.monotonic() + self.plan.warm_seconds / 3
            warm = cluster.read(spare)
            while time.monotonic() < end:
                warm = cluster.read(spare)
            # No service can make the cold stage much shorter than this.
            progress(f"  {label}: the reduce stage takes {warm.seconds:.1f} s with warm blocks")
            contenders[label] = partial(self._run, cluster, stage, iter(shuffles))
        return self._alternate(contenders, self.plan.runs)

    @cached_property
    def _clusters(self) -> dict[str, Cluster]:
        rig = self.rig
        place = Place(rig.volumes.disks(1), rig.volumes.prefix, beside_client=True)
        starters = self._starters(ROWS[0].trial, place)
        if self.plan.with_stock:
            starters[baseline_of(STOCK)] = partial(rig.start_stock, "merging", place=place)
        clusters = {}
        for label, start in starters.items():
            server, pushes = rig.enter_context(start(0)), label == baseline_of(STOCK)
            application = Application(
                SPARK_4,
                rig.fresh_folder(),
                server,
                _CLUSTER | _PUSHING if pushes else _CLUSTER,
                class_path=[SPARK_4.helper("merger")],
                java_options=(),
            )
            rig.enter_context(application).await_executors()
            clusters[label] = Cluster(server, application, pushes)
        return clusters

    def _run(self, cluster: Cluster, stage: Stage, unread: Iterator[Shuffle], _run: int) -> Sample:
        return with_read_ahead(cluster.server, partial(self._reduce, cluster, stage, next(unread)))

    def _reduce(self, cluster: Cluster, stage: Stage, shuffle: Shuffle) -> Sample:
        volumes, pid = self.rig.volumes, cluster.server.process.pid
        volumes.evict()
        volumes.cap(stage.reads_per_s)
        reads, cpu, from_disk = volumes.reads(), usage.cpu_seconds(pid), usage.disk_bytes(pid)
        tally = cluster.read(shuffle)
        volumes.cap(None)
        if usage.disk_bytes(pid) - from_disk < 0.9 * tally.remote_bytes:
            raise cluster.server.process.failure("the service did not read the shuffle from disk")
        return {
            REDUCE.key: tally.seconds,
            JOB.key: shuffle.map_stage.seconds + tally.seconds,
            JOB_CPU.key: usage.cpu_seconds(pid) - cpu,
            READS.key: (volumes.reads() - reads).count / stage.blocks.maps / stage.blocks.reducers,
            "shuffle_mb": tally.remote_bytes / 1e6,
        }
