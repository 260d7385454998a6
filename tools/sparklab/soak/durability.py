"""Crashes, takeovers and restarts."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from .. import wire
from ..process import wait_until
from .setting import APP, Row, Setting, accepted, count_lost, register


def kills(setting: Setting) -> Row:
    numbers, choose = itertools.count(), random.Random(0)
    acknowledged: list[str] = []

    def register_until_killed() -> None:
        with contextlib.suppress(ConnectionError), wire.Connection(faro.port) as connection:
            while True:
                register(connection, [faro.local_dir / "a"], executor := str(next(numbers)))
                acknowledged.append(executor)

    with setting.faro() as faro, ThreadPoolExecutor(4) as pool:
        for _ in range(200):
            executors = [pool.submit(register_until_killed) for _ in range(4)]
            time.sleep(choose.uniform(0.002, 0.1))
            faro.process.kill()
            for executor in executors:
                executor.result()
            faro.start()
        lost = count_lost(faro, acknowledged)
    return Row(
        "200 SIGKILLs at random moments during registrations",
        "No acknowledged registration lost",
        met=lost == 0 < len(acknowledged),
        faro=f"{lost} lost of {len(acknowledged):,}",
    )


def takeovers(setting: Setting) -> Row:
    seconds, is_over = 60, threading.Event()

    def come_and_go() -> Iterator[str]:
        for executor in map(str, itertools.count()):
            with wire.Connection(faro.port) as connection:
                register(connection, [disk / "a" for disk in setting.disks], executor)
            yield executor
            if is_over.wait(0.01):
                return

    load = f"--sizes skewed --block-size 64k --connections 8 --warmup 0s --duration {seconds}s"
    with (
        setting.faro(setting.disks) as faro,
        setting.bench(faro, "load", load, setting.disks) as bench,
    ):
        wait_until("the load", lambda: faro.metrics().served_bytes())
        with ThreadPoolExecutor(1) as pool:
            newcomers, under_load = pool.submit(lambda: list(come_and_go())), 0
            try:
                for _ in range(100):
                    time.sleep(0.1)
                    faro.take_over()
                    under_load += bench.child.poll() is None
            finally:
                is_over.set()
        # A refusal, a reset or a wrong byte raises an error in one of these two.
        executors, report = newcomers.result(), bench.report()
        lost = count_lost(faro, executors)
    return Row(
        f"100 takeovers under load, on {len(setting.disks)} disks",
        "No connection refused or reset, no wrong byte",
        met=under_load == 100 and lost == 0,
        faro=f"None in {under_load}; {report['bytes'] / 1e9:.0f} GB checked, "
        f"{len(executors):,} new connections, {lost} registrations lost",
    )


def restart(setting: Setting) -> Row:
    count, at_once = 100_000, 500
    with setting.faro() as faro:
        with wire.Connection(faro.port) as connection:
            for first in range(0, count, at_once):
                for number in range(first, first + at_once):
                    dirs = [faro.local_dir / f"blockmgr-{number:036x}"]
                    app = APP if number == count - 1 else f"app-20260101120000-{number // 10:04}"
                    request = wire.blob(wire.register_executor(app, str(number), dirs))
                    frame = wire.frame(wire.Frame.RPC_REQUEST, wire.i64(number) + request)
                    connection.socket.sendall(frame)
                for _ in range(at_once):
                    accepted(connection.receive())
        faro.process.kill()
        began = time.perf_counter()
        faro.start()
        lost = count_lost(faro, [str(count - 1)])
        seconds = time.perf_counter() - began
        loaded = int(faro.metrics().sum("faro_executors"))
    return Row(
        "Restart with 100,000 registrations",
        "Serving within 1 s",
        met=seconds < 1 and loaded == count and lost == 0,
        faro=f"{seconds:.2f} s, with {loaded:,} loaded",
    )
