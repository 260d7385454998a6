"""Jobs and a NodeManager that began under the last release finish under this one."""

import subprocess
from pathlib import Path

import pytest
from test_plugin import AES, NODE, SECRET, block_files
from test_yarn import (
    await_clean_up,
    await_metric,
    await_reads,
    await_release,
    start_reading,
    start_writing,
)
from yarn_cluster import FARO_SERVICE, NodeManager, faro_settings
from yarn_fixtures import SECURE, yarn_faro

from sparklab import SPARK_4, Application, Faro, faro_binary, plugin_jar, wait_until

pytestmark = pytest.mark.matrix


@pytest.fixture(scope="module")
def released():
    """Its program, which lies in a copy of its source."""
    script = Path(__file__).parents[2] / ".ci/build-released"
    return Path(subprocess.check_output([script], text=True).strip())


@pytest.mark.parametrize("conf", [AES, {}], ids=["encrypted", "open"])
def test_a_job_with_its_jar_keeps_its_lease_and_takes_its_files_along(released, conf, tmp_path):
    jar = plugin_jar(released.parent / "tools/spark")
    plugin = {
        "spark.plugins": "faro.spark.FaroPlugin",
        "spark.executorEnv.FARO_HOST": NODE,
        "spark.authenticate.secret": SECRET,
        "spark.faro.lease": "10s",
    }
    with (
        Faro(tmp_path / "faro", conf, flags=["--leases"], host=NODE, binary=released) as faro,
        Application(SPARK_4, tmp_path, faro, plugin | conf, class_path=[jar]) as app,
    ):
        shuffle = {"maps": 4, "reducers": 2, "block_bytes": 50_000}
        written = app.write("before", **shuffle).shuffle_bytes_written
        faro.take_over(binary=faro_binary())
        app.kill_executors()
        written += app.write("after", **shuffle).shuffle_bytes_written
        app.kill_executors()
        assert app.read("before").clean and app.read("after").clean
        assert faro.served_bytes(written) == written
        assert '"alive_by":"lease"' in faro.get("/apps")
        app.stop()
        wait_until("the files to go", lambda: not block_files(faro), every=0.2)


def test_a_node_manager_goes_on_with_its_relay(released, resource_manager, tmp_path):
    with yarn_faro(tmp_path / "faro", SECURE, binary=released) as faro:
        services, site = {"spark_shuffle": (FARO_SERVICE, {})}, SECURE | faro_settings(faro)
        with NodeManager(tmp_path / "node", resource_manager, services, site) as node:
            node.await_registration()
            with node.application(tmp_path / "app", faro, "spark_shuffle", SECURE) as app:
                start_writing(app)
                (app_id,) = await_release(app)
                faro.take_over(binary=faro_binary())
                start_reading(app)
                await_metric(faro, "faro_served_bytes_total", *await_reads(app))
                app.stop()
            await_metric(faro, "faro_executors", 0)
            await_clean_up(node, app_id)
