"""Push-based shuffle as it runs in production: YARN's scheduler offers the merger by itself."""

import json

from sparklab import wait_until
from sparklab.push import PUSHING


def test_a_job_on_yarn_reads_what_faro_merged(yarn, tmp_path):
    faro = yarn.plain
    before = faro.metrics().sum("faro_merged_bytes_total")
    # The driver learns of a merger from the first executor on its host.
    conf = {**PUSHING, "spark.dynamicAllocation.minExecutors": "1"}
    with yarn.node.application(tmp_path, faro, conf=conf) as app:
        app.await_executors(1)
        written = app.write("s", maps=4, reducers=3, block_bytes=20_000).shuffle_bytes_written
        tally = app.read("s")
        app.stop()
    assert tally.clean, tally
    assert tally.local_merged_chunks + tally.remote_merged_chunks == 3, tally
    assert (tally.merged_fallbacks, tally.corrupt_merged_chunks) == (0, 0), tally
    assert faro.metrics().sum("faro_merged_bytes_total") - before == written


def test_a_merger_that_only_the_node_manager_has_is_reported(yarn):
    def problems(faro):
        return json.loads(faro.get("/status"))["problems"]

    (problem,) = wait_until("the NodeManager's report", lambda: problems(yarn.secure), 60)
    assert "mergedShuffleFileManagerImpl" in problem
    assert problems(yarn.plain) == []
