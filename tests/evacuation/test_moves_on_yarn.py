"""Real jobs on YARN lose a node. Each NodeManager and its faro have a network namespace."""

from contextlib import ExitStack, contextmanager

import pytest
from yarn_cluster import (
    FARO_NAME,
    FARO_SERVICE,
    NodeManager,
    ResourceManager,
    build_jars,
    faro_settings,
)
from yarn_fixtures import SECURE

from sparklab import SPARK_4, wait_until
from sparklab.evacuation.cluster import IMPATIENT, History, cluster, known_as
from sparklab.evacuation.network import SWITCH
from sparklab.push import MERGING, PUSHING
from sparklab.toolchain import plugin_jar

MAPS = 6
SHUFFLE = {"maps": MAPS, "reducers": 3, "block_bytes": 100_000}

# Containers leave their NodeManager's process group, but not this.
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Yarn:
    """An application, the node that it runs on, and a peer whose NodeManager starts later."""

    def __init__(self, site, stack, conf):
        self.site, self._stack = site, stack
        self._manager = stack.enter_context(ResourceManager(site.folder / "manager", SWITCH))
        self.writer, self.peer = (site.node(name, ["--yarn"]) for name in ("writer", "peer"))
        self.app = self.start_node_manager(self.writer).application(
            site.folder,
            self.writer.faro,
            conf={**site.driver_settings(), **conf},
            class_path=[plugin_jar()],
            env=known_as(SWITCH),
        )
        stack.enter_context(self.app)

    def start_node_manager(self, node):
        settings = {
            **self.site.conf,
            **faro_settings(node.faro),
            "yarn.nodemanager.address": f"{node.host.address}:8041",
            "yarn.nodemanager.hostname": node.host.address,
            "yarn.nodemanager.local-dirs": node.faro.local_dir,
        }
        services, prefix = {FARO_NAME: (FARO_SERVICE, {})}, [*node.host.prefix, *OWN_PROCESSES]
        daemon = NodeManager(
            node.faro.folder / "yarn", self._manager, services, settings, prefix=prefix
        )
        self._stack.enter_context(daemon).await_registration()
        node.daemon = daemon.process
        return daemon

    def write_and_release_the_executor(self, name):
        written = self.app.write(name, **SHUFFLE).shuffle_bytes_written
        self.app.await_executors(0)
        return written

    def replace_the_writer(self, *, evacuates):
        self.start_node_manager(self.peer)
        if evacuates:
            self.writer.evacuate(self.peer)
        self.writer.lose()


@contextmanager
def two_nodes(folder, shared_conf, app_conf):
    build_jars()
    with cluster(folder, SPARK_4, shared_conf) as site, ExitStack() as stack:
        yield Yarn(site, stack, app_conf)


@pytest.mark.parametrize("evacuates", [True, False], ids=["evacuated", "lost"])
def test_maps_rerun_only_without_an_evacuation(evacuates, tmp_path):
    with two_nodes(tmp_path, SECURE, {} if evacuates else IMPATIENT) as yarn:
        written = yarn.write_and_release_the_executor("s")
        yarn.replace_the_writer(evacuates=evacuates)
        assert yarn.app.read("s").right
        if evacuates:
            assert yarn.peer.faro.served_bytes(written) == written
        yarn.app.stop()
        wait_until("the files to go", lambda: not yarn.peer.data_files(), timeout=60)
        history = yarn.site.history()
    if evacuates:
        assert history == History(map_runs=[1] * MAPS, stage_retries=0, fetch_failures=0)
    else:
        assert history.map_runs == [2] * MAPS and history.fetch_failures


def test_merged_blocks_fall_back_to_the_originals(tmp_path):
    with two_nodes(tmp_path, MERGING, PUSHING) as yarn:
        # The driver learns of a merger from the first executor on its host.
        yarn.write_and_release_the_executor("first")
        written = yarn.app.write("s", **SHUFFLE).shuffle_bytes_written
        merged = yarn.app.read("s")
        assert merged.local_merged_chunks + merged.remote_merged_chunks == SHUFFLE["reducers"]
        yarn.app.await_executors(0)

        yarn.replace_the_writer(evacuates=True)
        assert yarn.app.read("s").clean
        assert yarn.peer.faro.served_bytes(written) == written
