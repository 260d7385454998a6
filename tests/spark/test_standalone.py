"""An operator's steps on a standalone cluster of two nodes, none of which may fail a SQL job.

The tests share the cluster and run in order, as the steps of one story.
"""

import json
import time
from pathlib import Path

import pytest
from standalone_cluster import standalone

from sparklab import SPARK_4, manual, wait_until, wire
from sparklab.push import WITHOUT_YARN

MERGING = manual.conf("push", "Turn it on", "faro serve")
PUSHING = {
    **manual.conf("push", "Turn it on"),
    **WITHOUT_YARN,
    "spark.shuffle.push.mergersMinStaticThreshold": "1",
    "spark.shuffle.push.minShuffleSizeToWait": "0",
    # With no retry, any connection that closes under a fetch is a FetchFailed.
    "spark.shuffle.io.maxRetries": "0",
    # The first is spelt as its executor's host is, so pushes and fetches share a connection. The
    # second is not, or its executor would get only merged partitions, and fetch nothing.
    "merger.host": "127.0.0.1,127.2",
    "spark.locality.wait": "0",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Only the second node merges."""
    with standalone(tmp_path_factory.mktemp("standalone"), [{}, MERGING]) as cluster:
        yield cluster


def submit(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("application")
    return cluster.application(folder, PUSHING, class_path=[SPARK_4.helper("merger")])


@pytest.fixture(scope="module")
def first(cluster, tmp_path_factory):
    with submit(cluster, tmp_path_factory) as application:
        application.await_executors()
        yield application


@pytest.fixture(scope="module")
def second(cluster, tmp_path_factory):
    """Starts only once the first node's disk is fenced."""
    node = cluster.nodes[0]
    assert node.shell(f"faro fence {node.faro.local_dir}").returncode == 0
    with submit(cluster, tmp_path_factory) as application:
        application.await_executors()
        yield application


def run_query(cluster, application):
    """Checks that each node served a part of it. Returns the bytes that each node merged."""

    def counts(name):
        return [node.faro.metrics().sum(name) for node in cluster.nodes]

    served, merged = counts("faro_served_bytes_total"), counts("faro_merged_bytes_total")
    tally = application.run("sql", rows=20_000, tasks=8)
    assert tally.right and (tally.fetch_failures, tally.map_tasks) == (0, 3 * 8), tally
    for now, before in zip(counts("faro_served_bytes_total"), served, strict=True):
        assert now > before, tally
    return [a - b for a, b in zip(counts("faro_merged_bytes_total"), merged, strict=True)]


def first_block(connection, app_id, executor, output):
    """As faro serves it, from the map output that has this data file."""
    ids = wire.array(wire.text, [output.stem])
    stream = connection.rpc(b"\x00" + wire.text(app_id) + wire.text(executor) + ids).body[1:9]
    reply = connection.chunk(int.from_bytes(stream), 0)
    assert reply.kind == wire.Frame.CHUNK_SUCCESS, reply
    return reply.body


def test_a_query_finishes_while_one_node_does_not_merge(cluster, first):
    declining, merging = run_query(cluster, first)
    assert declining == 0 < merging
    assert cluster.nodes[0].faro.metrics().sum("faro_pushed_blocks_total") > 0


def test_a_killed_executors_spills_go_and_its_map_outputs_are_served(cluster, first, tmp_path):
    node, gate, app_id = cluster.nodes[0], tmp_path / "gate", first.await_executors()["app_id"]
    first.send("write", name="halted", maps=8, reducers=2, block_bytes=1000, gate=str(gate))

    def halted_task():
        spills = node.files("temp_shuffle_*")
        time.sleep(1)
        return spills if spills == node.files("temp_shuffle_*") else None

    spills, outputs = wait_until("a task to halt", halted_task, 120), node.files()
    executor = node.kill_executor()
    wait_until("the spills to go", lambda: not any(spill.exists() for spill in spills), 60)
    assert outputs and all(output.exists() for output in outputs)
    with wire.Connection(node.faro.port) as reducer:
        blocks = [first_block(reducer, app_id, executor, output) for output in outputs]
    assert any(blocks) and all(map(bytes.startswith, map(Path.read_bytes, outputs), blocks))
    gate.touch()
    assert first.tally().right and first.read("halted").clean
    first.await_executors()


def test_a_query_finishes_after_a_takeover_turns_merging_on(cluster, first):
    faro = cluster.nodes[0].faro
    faro.take_over(MERGING)
    assert json.loads(faro.get("/status"))["settings"]["merger"]
    run_query(cluster, first)
    assert faro.metrics().sum("faro_pushed_blocks_total") > 0


def test_a_new_application_finishes_on_a_fenced_disk_that_still_works(cluster, second):
    node = cluster.nodes[0]
    assert [disk["state"] for disk in json.loads(node.faro.get("/status"))["disks"]] == ["fenced"]
    run_query(cluster, second)


def test_a_worker_is_retired_as_the_manual_says_even_if_it_is_killed(cluster, first, second):
    node = cluster.nodes[1]
    ended, orphaned = (app.await_executors()["app_id"] for app in (first, second))

    def awaited():
        report = json.loads(node.shell("faro decommission --timeout 0 --json").stdout)
        return {app["id"] for app in report["apps"]}

    retire = manual.block("standalone", "Stop or restart a Worker", "kill").replace("2h", "0")
    for application in (first, second):
        application.write("kept", maps=6, reducers=2, block_bytes=1000)
    files = node.files()
    assert node.shell(retire, WORKER_PID=node.worker.pid).returncode == 3
    node.worker.wait_for("Decommission")
    assert node.worker.child.poll() is None and node.files() == files
    served = node.faro.metrics().served_bytes()
    assert first.read("kept").clean
    wait_until("that node to have served", lambda: node.faro.metrics().served_bytes() > served)
    assert awaited() == {ended, orphaned}
    first.stop()
    wait_until("the Worker to delete the files", lambda: awaited() == {orphaned}, 120)

    files = node.files()
    node.worker.kill()
    # Whatever else was a sign of life on that node has gone with the Worker.
    wait_until("the Master's word", lambda: node.apps()[orphaned]["alive_by"] == "master", 120)
    assert node.shell(f"faro apps remove {orphaned}").returncode == 1
    assert files and node.files() == files and awaited() == {orphaned}
    second.stop()
    wait_until("faro to delete the files", lambda: not node.files("*"), 120)
    wait_until("the node to be free", lambda: awaited() == set(), 60)
