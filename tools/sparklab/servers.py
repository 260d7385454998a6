"""The two shuffle services, on ports of their own choosing: on loopback, unless given a host."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Self

from .cache import ToolError, run
from .process import DEADLINE_S, LOOPBACK, Process, T, wait_until
from .toolchain import QUICK_START, SPARK_4, Spark

REPOSITORY = Path(__file__).resolve().parents[2]


@cache
def faro_binary(*, release: bool = False) -> Path:
    """The program that `FARO_BIN` names, or else this repository's, freshly built."""
    if chosen := os.environ.get("FARO_BIN"):
        found = shutil.which(chosen)
        if found is None:
            raise ToolError(f"FARO_BIN is {chosen}, which is not a program")
        return Path(found).resolve()
    print("Building faro. The first time takes a few minutes.", file=sys.stderr, flush=True)
    return cargo_build("faro", *(["--release"] * release))


def cargo_build(what: str, *flags: str) -> Path:
    """Build one program of this repository, and return its path."""
    build = ["cargo", "build", "--locked", "--manifest-path", str(REPOSITORY / "Cargo.toml")]
    printed = run(f"build {what}", [*build, "--message-format=json", *flags])
    return Path(re.findall(r'"executable":"([^"]+)"', printed)[-1])


class Metrics:
    """One reading of faro's `/metrics`."""

    def __init__(self, text: str) -> None:
        self.text = text

    def sum(self, name: str, **labels: str) -> float:
        """The sum of the series of that name that have those labels."""
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.text, re.MULTILINE)
        return sum(float(value) for held, value in series if all(w in held for w in wanted))

    def served_bytes(self, **labels: str) -> int:
        return int(self.sum("faro_served_bytes_total", **labels))

    def served_blocks(self, **labels: str) -> int:
        return int(self.sum("faro_served_blocks_total", **labels))


class Server:
    """A running service. Executors' directories must lie under `local_dir`."""

    process: Process
    port: int

    def __init__(self, folder: Path, local_dir: Path | None, host: str = LOOPBACK) -> None:
        self.host = host
        self.folder = folder.resolve()
        self.local_dir = (local_dir or folder / "local").resolve()
        self.local_dir.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def _await_log(self, process: Process, pattern: str) -> re.Match[str]:
        try:
            return process.wait_for(pattern)
        except BaseException:
            process.kill()
            raise


class Faro(Server):
    """`faro serve`, with its state and logs in `folder`.

    `conf` holds Spark settings and `flags` more arguments. `prefix` goes before the command, as
    `taskset` does. A `listener` is passed in as systemd's socket activation would pass it.
    """

    def __init__(
        self,
        folder: Path,
        conf: Mapping[str, str] | None = None,
        *,
        flags: Sequence[str] = (),
        local_dir: Path | None = None,
        binary: Path | None = None,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        listener: socket.socket | None = None,
        port: int = 0,
        admin_port: int = 0,
        host: str = LOOPBACK,
    ) -> None:
        super().__init__(folder, local_dir, host)
        self.binary = binary or faro_binary()
        self.state_dir = self.folder / "state"
        self.port = listener.getsockname()[1] if listener else port
        self.admin_port = admin_port
        self._command = [
            *prefix,
            str(self.binary),
            *("serve", "--bind", host),
            *("--state-dir", str(self.state_dir), "--local-dir", str(self.local_dir)),
            *(f"--conf={key}={value}" for key, value in (conf or {}).items()),
            *flags,
        ]
        self._env = env
        self._listener = listener
        self._starts = 0
        self.start()

    def start(self) -> None:
        """Start a process, or another after `process.kill()`, on the same ports and state."""
        if self._listener is None:
            self._launch(self._command)
        else:
            activate = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'
            self._launch(["sh", "-c", activate, "sh", *self._command], self._listener.fileno())

    def take_over(
        self, more_conf: Mapping[str, str] | None = None, binary: Path | None = None
    ) -> None:
        """Replace the process by `faro serve --takeover`, and wait until the old one is gone."""
        if binary:
            self._command[self._command.index(str(self.binary))] = str(binary)
            self.binary = binary
        self._command += [f"--conf={key}={value}" for key, value in (more_conf or {}).items()]
        with self.process as old:
            self._launch([*self._command, "--takeover"])
            if (status := old.wait()) != 0:
                raise old.failure(f"the replaced faro exited with status {status}")

    def take_over_during(self, work: Callable[[], T]) -> T:
        """Run `work`, and meanwhile one takeover after another: at least two."""
        pool = ThreadPoolExecutor()
        try:
            working = pool.submit(work)
            self.take_over()
            while True:
                self.take_over()
                if wait([working], timeout=0.2).done:
                    return working.result()
        finally:
            pool.shutdown(wait=False)

    def get(self, route: str) -> str:
        """The body of a page on the admin port."""
        admin = http.client.HTTPConnection(self.host, self.admin_port, timeout=DEADLINE_S)
        try:
            admin.request("GET", route)
            return admin.getresponse().read().decode()
        finally:
            admin.close()

    def metrics(self) -> Metrics:
        return Metrics(self.get("/metrics"))

    def served_bytes(self, expected: int, **labels: str) -> int:
        """The bytes served, given time to reach `expected`: faro counts them after sending."""
        with contextlib.suppress(ToolError):
            wait_until("the count", lambda: self.metrics().served_bytes(**labels) >= expected, 30)
        return self.metrics().served_bytes(**labels)

    def _launch(self, command: Sequence[str], stdin: int = subprocess.DEVNULL) -> None:
        self._starts += 1
        ports = ["--port", str(self.port), "--admin", f"{self.host}:{self.admin_port}"]
        log = self.folder / f"faro-{self._starts}.log"
        self.process = Process([*command, *ports], log, env=self._env, stdin=stdin)
        listening = self._await_log(
            self.process, r"listening.*shuffle=\S+:(\d+).*admin=\S+:(\d+)\s"
        )
        self.port, self.admin_port = int(listening[1]), int(listening[2])


class Stock(Server):
    """Spark's own External Shuffle Service, with the Spark settings in `conf`."""

    def __init__(
        self,
        folder: Path,
        conf: Mapping[str, str] | None = None,
        *,
        spark: Spark = SPARK_4,
        local_dir: Path | None = None,
        java_options: Sequence[str] = QUICK_START,
        prefix: Sequence[str] = (),
        port: int = 0,
        host: str = LOOPBACK,
    ) -> None:
        super().__init__(folder, local_dir, host)
        settings = {
            "spark.local.dir": str(self.local_dir),
            "spark.shuffle.service.db.enabled": "false",
            "spark.shuffle.service.port": str(port),
            "sparklab.host": host,
            **(conf or {}),
        }
        # The heap that Spark's scripts give the service.
        options = ["-Xmx1g", *java_options]
        command = spark.java("sparklab.Stock", [spark.helper("stock")], settings, options)
        self.process = Process([*prefix, *command], self.folder / "stock.log")
        self.port = int(self._await_log(self.process, r"listening on port (\d+)\n")[1])
