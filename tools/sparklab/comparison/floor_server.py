"""The floor: the server in `benches/floor`, which does nothing but what the protocol needs."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..process import LOOPBACK, Process
from ..servers import Server, cargo_build

WAYS = ("copy", "splice", "sendfile")


@cache
def floor_binary() -> Path:
    """The program that `FARO_FLOOR_BIN` names, since root may have no Cargo, or a new build."""
    if chosen := os.environ.get("FARO_FLOOR_BIN"):
        return Path(chosen).resolve()
    return cargo_build("the floor", "--release", "--package=faro-floor")


class Floor(Server):
    """Serves what an executor has when it registers. With no `way`, a block's size chooses one."""

    def __init__(
        self,
        folder: Path,
        way: str | None = None,
        *,
        prefix: Sequence[str] = (),
        host: str = LOOPBACK,
    ) -> None:
        super().__init__(folder, None, host)
        command = [*prefix, str(floor_binary()), f"{host}:0", *([way] if way else [])]
        self.process = Process(command, self.folder / "floor.log")
        self.port = int(self._await_log(self.process, r"listening on port (\d+)\n")[1])
