"""A real Prometheus that scrapes faro every second."""

import http.client
import json
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from .process import LOOPBACK, Process
from .servers import REPOSITORY, Faro

RULES = REPOSITORY / "deploy/monitoring/alerts.yml"


class Prometheus(Process):
    def __init__(self, folder: Path, faros: Sequence[Faro], rules: Path = RULES) -> None:
        targets = [f"{faro.host}:{faro.admin_port}" for faro in faros]
        job = {"job_name": "faro", "static_configs": [{"targets": targets}]}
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
