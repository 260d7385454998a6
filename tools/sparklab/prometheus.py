"""A real Prometheus that scrapes faro."""

import http.client
import json
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from .process import LOOPBACK, Process
from .servers import REPOSITORY, Faro

RULES = REPOSITORY / "deploy/monitoring/alerts.yml"


class Prometheus(Process):
    """Scrapes every second. A scrape must end within its interval, so those in `slow` get 8 s."""

    def __init__(
        self, folder: Path, faros: Sequence[Faro], rules: Path = RULES, slow: Sequence[Faro] = ()
    ) -> None:
        patience = {"__scrape_interval__": "8s", "__scrape_timeout__": "8s"}
        targets = [
            {"targets": [f"{f.host}:{f.admin_port}"], "labels": patience if f in slow else {}}
            for f in faros
        ]
        job = {"job_name": "faro", "static_configs": targets}
        often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings = {"global": often, "rule_files": [str(rules)], "scrape_configs": [job]}
        folder.mkdir(exist_ok=True)
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        listen = f"--web.listen-address={LOOPBACK}:0"
        super().__init__([*command, listen], folder / "prometheus.log")

    def values(self, query: str) -> list[float]:
        self.wait_for("Server is ready")
        port = int(self.wait_for(rf"Listening on.*address={LOOPBACK}:(\d+)")[1])
        web = http.client.HTTPConnection(LOOPBACK, port)
        web.request("GET", f"/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        answer = json.load(web.getresponse())
        web.close()
        if answer["status"] != "success":
            raise self.failure(f"{query}: {answer}")
        values = (series["value"][1] for series in answer["data"]["result"])
        return [float(value) for value in values if value != "NaN"]
