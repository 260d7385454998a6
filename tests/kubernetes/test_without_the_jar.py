"""The manual's second way: executors on the nodes' network, with one secret for all."""

import json

from site_under_test import eventually


def executor_dirs(site):
    return [each for node in site.nodes for each in node.folder.glob("mnt/d1/blockmgr-*")]


def verdicts(site, app):
    listed = (json.loads(site.page(node, "/apps"))["apps"] for node in site.nodes)
    return {each["verdict"] for apps in listed for each in apps if each["id"] == app.id}


def test_a_job_reads_through_faro_and_its_files_go_with_its_drivers_pod(site):
    for node in site.nodes:
        node.run("chown", "185", "/mnt/d1")
    site.follow("Without the jar", "helm upgrade")
    site.await_rollout()
    conf = {"spark.shuffle.readHostLocalDisk": "false"}
    with site.submit("Without the jar", "plain", conf) as app:
        pods, written = app.write_on_four_executors("a", "/mnt/d1", reducers=2, block_bytes=100_000)
        assert [pod["spec"].get("hostNetwork") for pod in pods] == [True] * 4
        app.await_release()
        read = app.read("a")
        assert read.clean and read.remote_bytes == written.shuffle_bytes_written
        eventually("faro's count", lambda: site.served_bytes() == read.remote_bytes)

        # Markers that never saw the executors must still know whose driver to follow.
        app.await_release()
        markers = ("daemonset/faro-node-marker", "--namespace=faro")
        site.kubectl("rollout", "restart", *markers)
        site.kubectl("rollout", "status", *markers, "--timeout=5m")
        assert verdicts(site, app) == {"alive"} and len(executor_dirs(site)) >= 4
        site.kubectl("delete", "pod", app.name, "--namespace=spark")
    eventually("the files to go", lambda: not executor_dirs(site))
