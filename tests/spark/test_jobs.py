"""Real jobs read their shuffles through faro, after the executors that wrote them were killed."""

import re
import subprocess
import sys
from dataclasses import dataclass

import pytest

from sparklab import SPARK_3, SPARK_4, Application, Faro, faro_binary, wait_until
from sparklab.layout import files_under
from sparklab.servers import REPOSITORY

KIB = 1024
REMOTE_READS = {"spark.shuffle.readHostLocalDisk": "false"}
# Only the fetches of the "to disk" shuffle are larger than this.
TO_DISK = {"spark.network.maxRemoteBlockSizeFetchToMem": "1m"}
SHUFFLES = {
    "small": {"maps": 8, "reducers": 8, "block_bytes": 2 * KIB},
    "medium": {"maps": 8, "reducers": 4, "block_bytes": 64 * KIB},
    "to disk": {"maps": 3, "reducers": 2, "block_bytes": 2048 * KIB},
}


def each_release(usual, other):
    releases = [usual, pytest.param(other, marks=pytest.mark.matrix)]
    return pytest.fixture(scope="class", params=releases, ids=str)


@dataclass
class Orphans:
    """Map output whose executor is dead, and the application that still wants it."""

    faro: Faro
    application: Application
    written: dict[str, int]

    def read(self, name, path=None):
        """Read a shuffle, and check that faro served each byte of it, by `path` if one is given."""
        labels = {"path": path} if path else {}
        total = self.faro.metrics().served_bytes(**labels) + self.written[name]
        tally = self.application.read(name)
        assert tally.clean, tally
        assert tally.remote_bytes == self.written[name] > 0
        assert self.faro.served_bytes(total, **labels) == total
        return tally

    def files(self, pattern):
        return files_under(self.faro.local_dir, pattern)


def write_shuffles(application):
    return {
        name: application.write(name, **shape).shuffle_bytes_written
        for name, shape in SHUFFLES.items()
    }


class FetchTests:
    def test_small_blocks_are_gathered(self, orphans):
        assert orphans.read("small", "gather").remote_bytes_to_disk == 0

    def test_medium_blocks_are_spliced(self, orphans):
        assert orphans.read("medium", "splice").remote_bytes_to_disk == 0

    def test_large_fetches_are_streamed_to_disk(self, orphans):
        tally = orphans.read("to disk")
        assert tally.remote_bytes_to_disk == tally.remote_bytes


class TestCurrentProtocol(FetchTests):
    @each_release(SPARK_4, SPARK_3)
    @staticmethod
    def orphans(request, tmp_path_factory):
        folder = tmp_path_factory.mktemp("current")
        conf = {
            **REMOTE_READS,
            **TO_DISK,
            "spark.shuffle.service.fetch.rdd.enabled": "true",
            # Else the driver remembers the directories, and RDD blocks are read straight from them.
            "spark.storage.localDiskByExecutors.cacheSize": "0",
            "spark.shuffle.service.removeShuffle": "true",
        }
        with Faro(folder / "faro") as faro, Application(request.param, folder, faro, conf) as app:
            written = write_shuffles(app)
            written["query"] = app.run(
                "query", name="query", maps=4, rows=9999
            ).shuffle_bytes_written
            assert app.write("unwanted", maps=2, reducers=2, block_bytes=KIB).right
            assert app.run("persist", name="rdd", maps=3, reducers=4, block_bytes=8 * KIB).right
            app.kill_executors()
            yield Orphans(faro, app, written)

    def test_adaptive_sql_fetches_in_batches(self, orphans):
        # Each map wrote 200 partitions, which arrive as one block.
        assert orphans.read("query").remote_blocks == 4

    def test_rdd_blocks_are_served_and_then_removed(self, orphans):
        stored = sum(file.stat().st_size for file in orphans.files("rdd_*"))
        total = orphans.faro.metrics().served_bytes() + stored
        assert orphans.application.read("rdd").clean
        # Spark recomputes an RDD block that it cannot fetch, so only the counter tells.
        assert stored > 0 and orphans.faro.served_bytes(total) == total
        orphans.application.run("remove", name="rdd")
        wait_until("the RDD's files to go", lambda: not orphans.files("rdd_*"))

    def test_a_released_shuffle_is_removed(self, orphans):
        before = len(orphans.files("*.data"))
        orphans.application.run("remove", name="unwanted")
        wait_until("its two maps' files to go", lambda: len(orphans.files("*.data")) == before - 2)
        orphans.read("small")

    def test_reads_go_on_through_takeovers(self, orphans):
        def read_each():
            return [orphans.application.read(name) for name in SHUFFLES]

        for name, tally in zip(SHUFFLES, orphans.faro.take_over_during(read_each), strict=True):
            assert tally.clean, tally
            assert tally.remote_bytes == orphans.written[name]
        assert orphans.application.retries() == 0
        orphans.read("medium")

    def test_a_sigkill_and_restart_costs_only_a_retry(self, orphans):
        faro, application = orphans.faro, orphans.application
        orphans.read("medium")
        faro.process.kill()
        application.send("read", name="medium")
        wait_until("a refused fetch", lambda: "Connection refused" in application.executor_output())
        faro.start()
        tally = application.tally()
        assert tally.clean, tally
        assert faro.served_bytes(tally.remote_bytes) == orphans.written["medium"]
        assert application.retries() > 0


class TestOldProtocol(FetchTests):
    @each_release(SPARK_3, SPARK_4)
    @staticmethod
    def orphans(request, tmp_path_factory):
        folder = tmp_path_factory.mktemp("old")
        conf = {**REMOTE_READS, **TO_DISK, "spark.shuffle.useOldFetchProtocol": "true"}
        with Faro(folder / "faro") as faro, Application(request.param, folder, faro, conf) as app:
            written = write_shuffles(app)
            app.kill_executors()
            yield Orphans(faro, app, written)


def test_the_demo_runs_a_job_through_the_ring(monkeypatch):
    monkeypatch.setenv("FARO_BIN", str(faro_binary()))
    printed = subprocess.check_output([sys.executable, REPOSITORY / "tools" / "demo.py"], text=True)
    assert "The result is right, with 0 fetch failures and 0 map tasks rerun." in printed
    assert "in 4 local directories" in printed and "its files are gone" in printed
    assert re.search(r"splice +1,024 blocks", printed), printed
    moved = re.search(r"io_uring moved:\n +receive +([\d,]+) bytes", printed)
    assert moved and int(moved[1].replace(",", "")) >= 1024 * 21, printed
