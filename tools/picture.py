#!/usr/bin/env python3
"""Makes docs/top.svg: `faro top` over three nodes, while a neighbour fills one node's link.

It runs a real Spark job in network namespaces, and needs root. It also prints what `faro why` said.
"""

import tempfile
from html import escape
from pathlib import Path

from sparklab import SPARK_4, wait_until
from sparklab.nodes import Cluster
from sparklab.servers import REPOSITORY

COLUMN_WIDTH, LINE_HEIGHT, MARGIN = 8.4, 20, 16
DARK, LIGHT = "#1e2127", "#d7dae0"


def svg(lines: list[str]) -> str:
    """As a terminal shows them: the first in bold, and each table's titles in reverse."""
    width = round(COLUMN_WIDTH * max(map(len, lines))) + 2 * MARGIN
    height = LINE_HEIGHT * len(lines) + 2 * MARGIN
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="{DARK}"/>']
    for row, (above, line) in enumerate(zip([None, *lines], lines, strict=False)):
        top, length = MARGIN + LINE_HEIGHT * row, round(COLUMN_WIDTH * len(line))
        style = f'fill="{DARK if above == "" else LIGHT}"' + ' font-weight="bold"' * (row == 0)
        if above == "":
            size = f'width="{length}" height="{LINE_HEIGHT}"'
            parts.append(f'<rect x="{MARGIN}" y="{top}" {size} fill="{LIGHT}"/>')
        if line:
            text = escape(line).replace(" ", "&#160;")
            place = f'x="{MARGIN}" y="{top + 15}" textLength="{length}"'
            parts.append(f"<text {place} {style}>{text}</text>")
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f'{head} font-family="monospace" font-size="14">', *parts, "</svg>\n"])


def main() -> None:
    SPARK_4.helper("job")
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        cluster.start()
        application = cluster.enter_context(cluster.application(SPARK_4))
        app_id = application.await_executors()["app_id"]
        application.write("s", maps=24, reducers=200, block_bytes=20_000)
        with cluster.greedy_neighbour(cluster.nodes[1], "nightly-export"):
            application.send("read", name="s")
            wait_until("the first fetches", lambda: cluster.nodes[0].faro.metrics().served_bytes())
            top = cluster.ask("top", "--interval", "15s")
            print(cluster.ask("why", app_id, "--interval", "15s").communicate()[0])
            lines = top.communicate()[0].splitlines()
    print("\n".join(lines))
    (REPOSITORY / "docs/top.svg").write_text(svg(lines))


if __name__ == "__main__":
    main()
