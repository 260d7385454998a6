"""Spark's own shuffle client, without an application around it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

from .layout import SUB_DIRS
from .process import Helper
from .servers import Server
from .toolchain import Spark


class SparkClient(Helper):
    """The client classes of any release, with the Spark settings in `conf`.

    A refusal by the service raises `ToolError` with Spark's message.
    """

    def __init__(
        self,
        spark: Spark,
        folder: Path,
        conf: Mapping[str, str] | None = None,
        *,
        app: str = "app",
    ) -> None:
        command = spark.java("sparklab.Client", [spark.helper("client")], conf)
        super().__init__([*command, app], folder / "client.log")

    def register(self, server: Server, executor: str, dirs: Sequence[Path]) -> None:
        names = [str(path) for path in dirs]
        self.call("register", port=server.port, executor=executor, dirs=names, sub_dirs=SUB_DIRS)

    def fetch(
        self, server: Server, executor: str, blocks: Sequence[str], *, to_disk: bool = False
    ) -> list[bytes]:
        """Fetch blocks as chunks, or with `to_disk` as streams."""
        got = self.call("fetch", port=server.port, executor=executor, blocks=blocks, disk=to_disk)
        return [base64.b64decode(got[block]) for block in blocks]
