"""Three nodes in network namespaces, with a real Spark application and a real Prometheus."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparklab import SPARK_4, wait_until
from sparklab.nodes import Cluster
from sparklab.prometheus import RULES, Prometheus


class Lab:
    def __init__(self, cluster):
        self.cluster = cluster
        cluster.start()
        self.application = cluster.enter_context(cluster.application(SPARK_4))
        self.app_id = self.application.await_executors()["app_id"]
        self.application.write("s", maps=24, reducers=24, block_bytes=20_000)
        tally = self.application.read("s")
        assert tally.clean and tally.remote_bytes > 0

        def served():
            return sum(node.faro.metrics().served_bytes() for node in cluster.nodes)

        wait_until("faro to have served every byte", lambda: served() == tally.remote_bytes, 30)
        faros = [node.faro for node in cluster.nodes]
        # The second node's link gets filled, and its scrapes wait in that queue too.
        folder, rules = cluster.folder / "prometheus", self._quickened_rules()
        prometheus = Prometheus(folder, faros, rules, slow=[faros[1]])
        self.prometheus = cluster.enter_context(prometheus)
        wait_until("the first scrapes", lambda: sum(prometheus.values("up")) == len(faros))

    def _quickened_rules(self):
        """The shipped rules, looking back 20 s and waiting 2 s where they take minutes."""
        text = re.sub(r"\[\d+m\]", "[20s]", RULES.read_text())
        rules = self.cluster.folder / "alerts.yml"
        rules.write_text(re.sub(r"for: \d+[mh]", "for: 2s", text))
        return rules

    def await_alert(self, name, node, meanwhile=lambda: None, **labels):
        instance = f"{node.faro.host}:{node.faro.admin_port}"
        labels = {"alertname": name, "alertstate": "firing", "instance": instance, **labels}
        query = "ALERTS{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"
        wait_until(query, lambda: meanwhile() or self.prometheus.values(query), 120)

    def start_reading(self):
        self.application.send("read", name="s")

    def keep_reading(self):
        if self.application.has_reply():
            self.finish_reading()
            self.start_reading()

    def finish_reading(self):
        assert self.application.tally().clean

    def ask_why(self, meanwhile=lambda: None):
        """The JSON, the sentences on one line, and the exit status."""
        why = ["why", self.app_id, "--node-timeout", "60s"]
        asked = [self.cluster.ask(*why, "--json"), self.cluster.ask(*why)]

        def have_answered():
            meanwhile()
            self.keep_reading()
            return all(command.poll() is not None for command in asked)

        wait_until("faro why", have_answered)
        report, text = (command.communicate()[0] for command in asked)
        print(text)
        return json.loads(report), " ".join(text.split()), asked[1].returncode


@pytest.fixture(scope="session")
def in_lab(tmp_path_factory):
    """Runs a function on the one thread that is inside the cluster's namespaces."""
    # Downloads need the host's network.
    SPARK_4.helper("job")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    with ThreadPoolExecutor(1) as thread:
        try:
            lab = thread.submit(Lab, cluster).result()
            yield lambda work: thread.submit(work, lab).result()
        finally:
            thread.submit(cluster.close).result()
