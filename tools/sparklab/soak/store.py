"""What can befall the state store, and whether a registration is lost to it."""

import itertools
import json
import random
import resource
import shutil
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .. import wire
from ..process import wait_until
from ..servers import Faro
from .setting import Row, Setting, count_lost, register

FILES = ("state.db", "state.db-wal", "state.db-shm")

Fault = Callable[[Path, random.Random], object]


def _delete_files(state: Path, _: random.Random) -> None:
    for name in FILES:
        (state / name).unlink(missing_ok=True)


def _delete_one_file(state: Path, choose: random.Random) -> None:
    (state / choose.choice(FILES[:2])).unlink(missing_ok=True)


def _delete_directory(state: Path, _: random.Random) -> None:
    shutil.rmtree(state)


def _flip_a_byte(state: Path, choose: random.Random) -> None:
    with suppress(FileNotFoundError), (state / choose.choice(FILES[:2])).open("r+b") as file:
        if held := file.read():
            at = file.seek(choose.randrange(len(held)))
            file.write(bytes([held[at] ^ 0x55]))


def _cut_short(state: Path, choose: random.Random) -> None:
    with suppress(FileNotFoundError), (state / choose.choice(FILES[:2])).open("r+b") as file:
        file.truncate(choose.randint(0, len(file.read())))


def _replace(state: Path, choose: random.Random) -> None:
    (stranger := state / "stranger").write_bytes(choose.randbytes(8192))
    stranger.rename(state / FILES[0])


FAULTS: list[Fault] = [
    _delete_files,
    _delete_one_file,
    _delete_directory,
    _flip_a_byte,
    _cut_short,
    _replace,
]


def harm(faro: Faro, fault: Fault, choose: random.Random) -> None:
    """Harm a running faro's store. It is stopped meanwhile, so as not to repair half a fault."""
    faro.process.child.send_signal(signal.SIGSTOP)
    try:
        # Within one tick of the clock, a write would not change the file's time.
        time.sleep(0.02)
        fault(faro.state_dir, choose)
    finally:
        faro.process.child.send_signal(signal.SIGCONT)


def is_degraded(faro: Faro) -> bool:
    return json.loads(faro.get("/healthz"))["degraded"] is not None


class _Node:
    """A faro, and the executors that it has acknowledged."""

    def __init__(self, setting: Setting, faro: Faro) -> None:
        self.faro = faro
        self.executors: list[str] = []
        self._dirs = [disk / "blockmgr" for disk in setting.disks]
        self._names = map(str, itertools.count())

    def register(self, count: int) -> None:
        with wire.Connection(self.faro.port) as connection:
            for executor in itertools.islice(self._names, count):
                register(connection, self._dirs, executor)
                self.executors.append(executor)

    def await_durable(self) -> None:
        """One more registration makes faro look at its files."""
        self.register(1)
        wait_until("the store to catch up", lambda: not is_degraded(self.faro))

    def fill_disk(self) -> None:
        _, hard = resource.prlimit(self.faro.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.faro.process.pid, resource.RLIMIT_FSIZE, (0, hard))
        self.register(10)
        resource.prlimit(self.faro.process.pid, resource.RLIMIT_FSIZE, (hard, hard))

    def take_over(self) -> None:
        def answers() -> bool:
            with socket.socket(socket.AF_UNIX) as control:
                return control.connect_ex(str(self.faro.state_dir / "control.sock")) == 0

        wait_until("the control socket", answers)
        self.faro.take_over()

    def restart(self) -> None:
        if (status := self.faro.process.terminate()) != 0:
            raise self.faro.process.failure(f"faro stopped with status {status}")
        self.faro.start()

    def crash(self) -> None:
        self.await_durable()
        self.faro.process.kill()
        self.faro.start()


def faults_while_running(setting: Setting) -> Row:
    choose = random.Random(0)
    with setting.faro(setting.disks) as faro:
        node = _Node(setting, faro)
        rounds = 5 * [
            *itertools.product([*FAULTS, None], [node.take_over, node.restart, node.crash])
        ]
        choose.shuffle(rounds)
        for fault, replace_process in rounds:
            node.register(10)
            node.await_durable()
            if fault:
                harm(faro, fault, choose)
            else:
                node.fill_disk()
            replace_process()
        lost = count_lost(faro, node.executors)
    return Row(
        f"{len(rounds)} faults of a running faro's store, each before a takeover, a stop or a kill",
        "No acknowledged registration lost",
        met=lost == 0,
        faro=f"{lost} lost of {len(node.executors):,}",
    )


def faults_after_a_crash(setting: Setting) -> Row:
    choose, losses, silent = random.Random(0), 0, 0
    # With the whole directory gone, nothing tells a start from the very first one.
    faults = 20 * [fault for fault in FAULTS if fault is not _delete_directory]
    with setting.faro(setting.disks) as faro:
        for fault in faults:
            node = _Node(setting, faro)
            node.register(choose.randint(1, 100))
            node.await_durable()
            faro.process.kill()
            fault(faro.state_dir, choose)
            faro.start()
            if count_lost(faro, node.executors):
                losses += 1
                silent += not is_degraded(faro)
            faro.process.kill()
            shutil.rmtree(faro.state_dir)
            faro.start()
    return Row(
        f"{len(faults)} faults of the store between a kill and the next start",
        "Every loss reported",
        met=silent == 0 < losses,
        faro=f"{losses - silent} reported of {losses}",
    )
