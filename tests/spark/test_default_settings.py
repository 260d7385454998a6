"""With Spark's defaults, executors on one host read each other's files.

They ask faro where those are, once for each executor, and never retry the question. So each test
first replaces the executors: the new ones must register, and must ask.
"""

import socket
from pathlib import Path

import pytest

from sparklab import SPARK_3, SPARK_4, Application, Faro, wait_until

SHAPE = {"maps": 8, "reducers": 16, "block_bytes": 16 * 1024}


@pytest.fixture(
    scope="module", params=[SPARK_4, pytest.param(SPARK_3, marks=pytest.mark.matrix)], ids=str
)
def cluster(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("defaults")
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Faro(folder / "faro", listener=listener) as faro,
        Application(request.param, folder, faro, executors=2) as application,
    ):
        application.await_executors()
        wait_until("both to register", lambda: faro.metrics().sum("faro_executors") == 2)
        written = application.write("kept", **SHAPE)
        yield faro, application, written.shuffle_bytes_written


def assert_read_from_disk(tally, written):
    assert tally.clean, tally
    assert (tally.local_bytes, tally.remote_bytes) == (written, 0)


def waiting_connections(port):
    """The length of a loopback listener's accept queue."""
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, _, state, queues, *_ = line.split()
        if local == f"0100007F:{port:04X}" and state == "0A":
            return int(queues.split(":")[1], 16)
    raise AssertionError(f"nothing listens on port {port}")


def test_a_held_listener_carries_a_job_over_a_sigkill(cluster):
    faro, application, written = cluster
    registered = faro.metrics().sum("faro_executors") + 2
    application.kill_executors()
    wait_until("both to register", lambda: faro.metrics().sum("faro_executors") == registered)
    faro.process.kill()
    application.send("read", name="kept")
    wait_until("an executor to call the dead faro", lambda: waiting_connections(faro.port))
    faro.start()
    assert_read_from_disk(application.tally(), written)
    assert faro.metrics().sum("faro_executors") == registered


def test_jobs_run_through_repeated_takeovers(cluster):
    faro, application, written = cluster

    def work():
        application.kill_executors()
        assert_read_from_disk(application.read("kept"), written)
        fresh = application.write("fresh", **SHAPE)
        assert_read_from_disk(application.read("fresh"), fresh.shuffle_bytes_written)

    faro.take_over_during(work)
