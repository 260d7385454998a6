"""A node of a real cluster is lost in the middle of an application, with and without notice."""

from contextlib import contextmanager

import pytest
from site_under_test import eventually

from sparklab import Metrics
from sparklab.evacuation.cluster import IMPATIENT

CONF = {"spark.faro.evacuation": "true"}


@pytest.fixture(scope="module", autouse=True)
def evacuation_is_on(site):
    site.follow("On Kubernetes", "helm upgrade", page="evacuation")


def metric(site, node, name):
    return Metrics(site.page(node, "/metrics")).sum(name)


def copies(node):
    return list(node.folder.glob("mnt/*/faro-adopted/*"))


def await_ready_nodes(site):
    eventually("ready nodes", lambda: [label for label, _ in site.marks()] == ["true"] * 2)


def write_on_both_nodes(site, driver):
    """Returns the tally, the driver's node and the other."""
    _, written = driver.write_on_four_executors(
        "a", "/mnt/d1/spark", reducers=2, block_bytes=100_000
    )
    driver.await_release()
    [pod] = site.pods("spark", f"--field-selector=metadata.name={driver.name}")
    staying, leaving = sorted(site.nodes, key=lambda node: node.name != pod["spec"]["nodeName"])
    assert any(any(home.rglob("*.data")) for home in site.app_dirs(driver.id, leaving))
    return written, staying, leaving


@contextmanager
def lost(site, node):
    """Cuts its link and deletes its files. It comes back afterwards, for the next test."""
    site.cluster.control.run("ip", "link", "set", node.name, "down")
    node.run("sh", "-c", "rm -r /mnt/*/spark/faro-app-*")
    try:
        yield
    finally:
        site.cluster.control.run("ip", "link", "set", node.name, "up")


def test_a_taint_evacuates_the_node_and_an_upgrade_does_not(site):
    await_ready_nodes(site)
    with site.submit("Run an application", "moved", CONF) as driver:
        written, staying, leaving = write_on_both_nodes(site, driver)
        site.kubectl("rollout", "restart", "daemonset", "--namespace=faro")
        for name in ("faro", "faro-node-marker"):
            site.kubectl("rollout", "status", f"daemonset/{name}", "--namespace=faro")
        await_ready_nodes(site)
        assert not copies(staying) and not copies(leaving)

        def name_it(script):
            return script.replace("$NODE", leaving.name)

        site.follow("On Kubernetes", "kubectl taint", name_it, page="evacuation")
        eventually("the end", lambda: metric(site, leaving, "faro_evacuations_succeeded_total"))
        eventually("one node's marks to go", lambda: sum(bool(m) for _, m in site.marks()) == 1)
        with lost(site, leaving):
            read = driver.read("a")
            assert read.clean and read.failed_tasks == written.failed_tasks == 0
            served, total = "faro_served_bytes_total", written.shuffle_bytes_written
            eventually("the count", lambda: metric(site, staying, served) == total)
            driver.call("stop")
            eventually("the copies to go", lambda: not copies(staying))

    def is_leaving():
        return "the node is leaving" in site.curl(leaving, "/status").stdout

    eventually("the node to be back", is_leaving)
    site.kubectl("taint", "node", leaving.name, "faro-evacuate-")
    eventually("the node to stay", lambda: not is_leaving())


def test_without_an_evacuation_the_maps_rerun(site):
    await_ready_nodes(site)
    with site.submit("Run an application", "lost", CONF | IMPATIENT) as driver:
        _, _, leaving = write_on_both_nodes(site, driver)
        site.kubectl("cordon", leaving.name)
        with lost(site, leaving):
            read = driver.read("a")
        assert read.right and read.map_tasks and read.fetch_failures
