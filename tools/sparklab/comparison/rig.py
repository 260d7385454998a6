"""The processes of a comparison: one client and the servers, each side on a CPU of its own."""

import itertools
import os
import secrets
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..cache import ToolError, run
from ..process import LOOPBACK, Helper
from ..push import MERGING
from ..servers import Faro, Server, Stock
from ..toolchain import SPARK_4
from . import network, usage
from .floor_server import Floor
from .rows import Blocks, Mode, Trial
from .volumes import Volumes

Sample = dict[str, float]

APP = "comparison"


@dataclass(frozen=True)
class Variant:
    """One way to run faro."""

    label: str
    binary: Path
    flags: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Place:
    """Where a server runs, if not on the servers' host with the rig's own disks."""

    disks: Sequence[Path] = ()
    prefix: Sequence[str] = ()
    beside_client: bool = False
    """An executor looks for its service on its own host."""


APART = Place()


def settle(folders: Sequence[Path]) -> None:
    """Make files that were just written like those of a map stage that has ended."""
    # Dirty pages cannot be evicted, and writing them back would disturb a run.
    run("flush the data set", ["sync", "--file-system", *folders])
    # faro does not cache what it knows of files that are under a second old.
    time.sleep(1)


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Rig(ExitStack):
    """Owns the data sets in `folder`, the client's JVM, and stock's JVM for the mode in use."""

    def __init__(self, folder: Path, *, on_loopback: bool) -> None:
        super().__init__()
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            raise ToolError("the comparison needs two CPUs, one for the server, one for the client")
        self.server_cpu, self.client_cpu = cpus[0], cpus[-1]
        self.folder = folder
        self.local_dir = folder / "local"
        self._numbers = itertools.count()
        self._stock: tuple[Mode, Stock] | None = None
        self.warm_mode: Mode | None = None
        """The mode for which the JVMs have compiled their hot paths."""
        self.link = (
            network.loopback("as asked")
            if on_loopback
            else self.enter_context(network.two_hosts(folder, self.server_cpu, self.client_cpu))
        )

    @cached_property
    def client(self) -> Helper:
        options = ["-Xms1g", "-Xmx1g", "-XX:+AlwaysPreTouch", "-XX:MaxDirectMemorySize=4g"]
        command = SPARK_4.java("sparklab.Load", [SPARK_4.helper("load")], options=options)
        pinned = [*_pin(self.client_cpu), *command]
        return self.enter_context(Helper(pinned, self.folder / "client.log"))

    @cached_property
    def volumes(self) -> Volumes:
        return self.enter_context(Volumes(self.local_dir))

    def fresh_folder(self) -> Path:
        return self.folder / str(next(self._numbers))

    def disks(self, count: int) -> list[Path]:
        """Local directories. Each counts as a disk, though they share a file system."""
        disks = [self.local_dir / f"disk-{number}" for number in range(count)]
        for disk in disks:
            disk.mkdir(parents=True, exist_ok=True)
        return disks

    def data(self, blocks: Blocks, disks: Sequence[Path] = (), app: str = APP) -> list[Path]:
        """The data set's folder on each disk. It is written on first use."""
        folders = [disk / f"{app}-{blocks.name}" for disk in disks or self.disks(blocks.disks)]
        if not folders[0].exists():
            for folder in folders:
                folder.mkdir()
            self.client.call("write", dirs=list(map(str, folders)), blocks=asdict(blocks))
            settle(folders)
        return folders

    def start_faro(
        self, variant: Variant, trial: Trial, port: int = 0, place: Place = APART
    ) -> Faro:
        flags = list(variant.flags)
        if trial.flag and trial.flag[0] in flags:
            first_word = flags.index(trial.flag[0])
            del flags[first_word : first_word + len(trial.flag)]
        first, *others = place.disks or self.disks(trial.blocks.disks)
        return Faro(
            self.fresh_folder(),
            self.conf(trial.mode),
            flags=[*flags, *trial.flag, *(f"--local-dir={disk}" for disk in others)],
            local_dir=first,
            binary=variant.binary,
            env=variant.env,
            prefix=self._prefix(place),
            port=port,
            host=self._host(place),
        )

    def start_stock(self, mode: Mode, port: int = 0, place: Place = APART) -> Stock:
        return Stock(
            self.fresh_folder(),
            self.conf(mode),
            local_dir=place.disks[0] if place.disks else self.local_dir,
            java_options=(),
            prefix=self._prefix(place),
            port=port,
            host=self._host(place),
        )

    def start_floor(self, way: str | None) -> Floor:
        return Floor(self.fresh_folder(), way, prefix=self._prefix(APART), host=self.link.host)

    @contextmanager
    def on_client_cpu(self) -> Iterator[None]:
        """Keep this thread off the server's core, while it acts as the client."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {self.client_cpu})
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)

    def _host(self, place: Place) -> str:
        return LOOPBACK if place.beside_client else self.link.host

    def _prefix(self, place: Place) -> list[str]:
        side = () if place.beside_client else self.link.prefix
        return [*place.prefix, *side, *_pin(self.server_cpu)]

    def shared_stock(self, mode: Mode) -> Stock:
        """Stock in that mode, kept from row to row so that it stays warm."""
        if self._stock and self._stock[0] != mode:
            self._stock[1].process.kill()
            self._stock = None
        self._stock = self._stock or (mode, self.enter_context(self.start_stock(mode)))
        return self._stock[1]

    @contextmanager
    def connect(
        self, server: Server, trial: Trial, disks: Sequence[Path] = (), app: str = APP
    ) -> Iterator["Session"]:
        reply = self.client.call(
            "connect",
            host=server.host,
            port=server.port,
            app=app,
            conf=self.conf(trial.mode),
            connections=trial.connections,
            name=trial.blocks.name,
            dirs=list(map(str, self.data(trial.blocks, disks, app))),
            blocks=asdict(trial.blocks),
        )
        yield Session(self, server, trial, reply["session"])
        self.client.call("close", session=reply["session"])

    def conf(self, mode: Mode) -> dict[str, str]:
        if mode == "plain":
            return {}
        if mode == "merging":
            return MERGING
        if mode == "tls":
            return self._tls
        conf = {"spark.authenticate": "true", "spark.authenticate.secret": self._secret}
        if mode != "sasl":
            conf["spark.network.crypto.enabled"] = "true"
            conf["spark.network.crypto.cipher"] = f"AES/{mode.upper()}/NoPadding"
            conf["spark.network.crypto.saslFallback"] = "false"
        return conf

    @cached_property
    def _secret(self) -> str:
        return secrets.token_hex(32)

    @cached_property
    def _tls(self) -> dict[str, str]:
        key, chain = self.folder / "key.pem", self.folder / "chain.pem"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=faro"]
        run("make a certificate", [*request, "-keyout", key, "-out", chain])
        return {
            "spark.ssl.rpc.enabled": "true",
            # Native BoringSSL in place of the JDK's TLS: stock at its best.
            "spark.ssl.rpc.openSslEnabled": "true",
            "spark.ssl.rpc.privateKey": str(key),
            "spark.ssl.rpc.certChain": str(chain),
        }


@dataclass(frozen=True)
class Session:
    """The client's connections to one server, for one trial."""

    rig: Rig
    server: Server
    trial: Trial
    number: int

    def run(self, seconds: float, seed: int = 0, rate: float | None = None) -> Sample:
        """Fetch for that long: as fast as possible, or at `rate` fetches a second."""
        pid, blocks = self.server.process.pid, self.trial.blocks
        if self.trial.kind == "cold":
            passes: list[dict[str, Any]] = []
            while sum(done["seconds"] for done in passes) < seconds:
                usage.evict(self.rig.data(blocks))
                # A quarter of the blocks: any more, and read-ahead would have warmed many of them.
                quarter = blocks.maps * blocks.reducers // 4
                passes.append(self._pass(seconds, seed * 1000 + len(passes), None, quarter))
        else:
            usage.preload(self.rig.data(blocks))
            passes = [self._pass(seconds, seed, rate, None)]

        def total(key: str) -> float:
            return float(sum(done[key] for done in passes))

        count = total("blocks")
        if self.trial.kind == "cold" and total("disk_bytes") < count * blocks.bytes / 2:
            raise ToolError("a cold run hardly read the disk: choose a --dir that is not in memory")
        return {
            "cpu_us_per_block": total("cpu") / count * 1e6,
            "client_cpu_us_per_block": total("client_cpu") / count * 1e6,
            "core_us_per_block": total("core") / count * 1e6,
            "client_core_us_per_block": total("client_core") / count * 1e6,
            "blocks_per_s": count / total("seconds"),
            "disk_bytes_per_block": total("disk_bytes") / count,
            "threads_off_cpu": usage.threads_off_cpu(pid, self.rig.server_cpu),
            **{key: passes[-1][key] for key in ("p50_ms", "p99_ms", "resident_mb")},
        }

    def _pass(
        self, seconds: float, seed: int, rate: float | None, blocks_max: int | None
    ) -> dict[str, Any]:
        client, pid = self.rig.client, self.server.process.pid

        def counters() -> dict[str, float]:
            return {
                "cpu": usage.cpu_seconds(pid),
                "client_cpu": usage.cpu_seconds(client.pid),
                "core": usage.busy_seconds(self.rig.server_cpu),
                "client_core": usage.busy_seconds(self.rig.client_cpu),
                "disk_bytes": usage.disk_bytes(pid),
            }

        before = counters()
        client.send(
            "run",
            session=self.number,
            seconds=seconds,
            seed=seed,
            rate=rate,
            streams=self.trial.streams,
            blocks_per_fetch=self.trial.per_fetch,
            blocks_max=blocks_max,
        )
        client.has_reply(timeout=seconds * 0.9)
        resident = usage.resident_mb(pid)
        reply = client.receive()
        used = {key: value - before[key] for key, value in counters().items()}
        return {**reply, **used, "resident_mb": resident}


def _pin(cpu: int) -> list[str]:
    return ["taskset", "--cpu-list", str(cpu)]
