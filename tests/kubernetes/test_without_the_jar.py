"""The manual's second way: executors on the nodes' network, with one secret for all."""

from site_under_test import eventually


def test_a_job_reads_through_faro_after_its_four_executors_are_released(site):
    for node in site.nodes:
        node.run("chown", "185", "/mnt/d1")
    site.follow("Without the jar", "helm upgrade")
    site.kubectl("rollout", "status", "daemonset/faro", "--namespace=faro", "--timeout=5m")
    conf = {"spark.shuffle.readHostLocalDisk": "false"}
    with site.submit("Without the jar", "plain", conf) as app:
        pods, written = app.write_on_four_executors("a", "/mnt/d1", reducers=2, block_bytes=100_000)
        assert [pod["spec"].get("hostNetwork") for pod in pods] == [True] * 4
        app.await_release()
        read = app.read("a")
        assert read.clean and read.remote_bytes == written.shuffle_bytes_written
        eventually("faro's count", lambda: site.served_bytes() == read.remote_bytes)
