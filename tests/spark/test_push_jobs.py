"""Real jobs push to faro, and read what it merged.

Spark falls back to the original blocks silently, so a right result alone proves nothing.
"""

from dataclasses import dataclass

import pytest

from sparklab import SPARK_3, SPARK_4, Application, Faro, wait_until
from sparklab.layout import files_under
from sparklab.push import CHUNK_SIZE, MERGING, PUSHING, WITHOUT_YARN

SHUFFLE = {"maps": 8, "reducers": 4, "block_bytes": 27_000}
# Three of those blocks end a chunk.
SMALL_CHUNKS = {CHUNK_SIZE: "64k"}
CHUNKS = 12
# An executor reads merged files itself if the merger's host is spelt as its own is.
OTHER_HOST, SAME_HOST = "localhost", "127.0.0.1"


@dataclass
class Pushing:
    faro: Faro
    application: Application

    def name_merger(self, host):
        self.application.call("set", key="merger.host", value=host)

    def pushed(self, outcome):
        return self.faro.metrics().sum("faro_pushed_blocks_total", outcome=outcome)

    def read(self, name):
        """Returns Spark's tally, and the bytes that faro had served before."""
        served = self.faro.metrics().served_bytes()
        tally = self.application.read(name)
        assert tally.clean, tally
        assert (tally.merged_fallbacks, tally.corrupt_merged_chunks) == (0, 0), tally
        return tally, served

    def remove(self, name):
        assert self.merged_files()
        self.application.run("remove", name=name)
        wait_until("the merged files to go", lambda: not self.merged_files(), 60)

    def merged_files(self):
        return files_under(self.faro.local_dir, "shuffleMerged_*")


@pytest.fixture(
    scope="module", params=[SPARK_4, pytest.param(SPARK_3, marks=pytest.mark.matrix)], ids=str
)
def pushing(request, tmp_path_factory):
    spark, folder = request.param, tmp_path_factory.mktemp("push")
    conf, plugin = {**PUSHING, **WITHOUT_YARN}, [spark.helper("merger")]
    with (
        Faro(folder / "faro", {**MERGING, **SMALL_CHUNKS}) as faro,
        Application(spark, folder, faro, conf, class_path=plugin) as application,
    ):
        yield Pushing(faro, application)


def test_merged_chunks_are_read_over_the_wire(pushing):
    pushing.name_merger(OTHER_HOST)
    written = pushing.application.write("wire", **SHUFFLE).shuffle_bytes_written
    tally, served = pushing.read("wire")
    assert (tally.remote_merged_chunks, tally.local_merged_chunks) == (CHUNKS, 0)
    assert (tally.remote_bytes, tally.local_bytes) == (written, 0)
    assert pushing.faro.served_bytes(served + written) == served + written
    pushing.remove("wire")


def test_merged_chunks_are_read_from_disk(pushing):
    pushing.name_merger(SAME_HOST)
    written = pushing.application.write("disk", **SHUFFLE).shuffle_bytes_written
    tally, served = pushing.read("disk")
    assert (tally.remote_merged_chunks, tally.local_merged_chunks) == (0, CHUNKS)
    assert (tally.remote_bytes, tally.local_bytes) == (0, written)
    assert pushing.faro.metrics().served_bytes() == served
    pushing.remove("disk")


def test_a_job_survives_a_takeover_during_its_pushes(pushing):
    """What the old process merged is fetched in the ordinary way, and the rest as chunks."""
    pushing.name_merger(OTHER_HOST)
    application, faro, before = pushing.application, pushing.faro, pushing.pushed("merged")
    gate = faro.folder / "gate"
    application.send("write", name="s", gate=str(gate), **{**SHUFFLE, "maps": 40})
    wait_until("the first pushes", lambda: pushing.pushed("merged") > before)
    faro.take_over()
    gate.touch()
    written = application.tally().shuffle_bytes_written

    tally, _ = pushing.read("s")
    assert tally.remote_merged_chunks > 0
    assert 0 < tally.remote_bytes == faro.metrics().sum("faro_merged_bytes_total") < written
    assert tally.remote_bytes + tally.local_bytes == written
    faro.take_over()
    assert pushing.read("s")[0].remote_merged_chunks == tally.remote_merged_chunks
    pushing.remove("s")
