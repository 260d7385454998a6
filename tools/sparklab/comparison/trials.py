"""Runs a row: every contender in turn, several times."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from .. import wire
from ..application import Application
from ..cache import ToolError
from ..servers import Faro, Server
from ..toolchain import SPARK_4
from . import usage
from .rig import APART, Place, Rig, Sample, Session, Variant, progress
from .rows import MEDIUM, SMALL, Blocks, Mode, Row, Trial

STOCK, FLOOR = "stock", "floor"

# The code that opens a fetch grows hot only under short fetches.
_PLAIN_WARMING = (replace(SMALL, per_fetch_max=8), SMALL, replace(SMALL, per_fetch_max=8))

Samples = dict[str, list[Sample]]
"""For each contender, its runs."""


def baseline_of(label: str) -> str:
    return f"{label}, baseline"


@dataclass(frozen=True)
class Plan:
    variants: Sequence[Variant]
    with_stock: bool
    with_epoll: bool
    floor_way: str | None
    runs: int
    seconds: float
    warm_seconds: float
    rate: float | None


@dataclass
class Comparison:
    rig: Rig
    plan: Plan
    _measured: dict[Trial, Samples] = field(default_factory=dict)

    def measure(self, row: Row) -> Samples:
        if row.trial not in self._measured:
            with ExitStack() as stack:
                if row.trial.kind == "start":
                    samples = self._starts(row.trial)
                elif row.trial.kind == "job":
                    samples = self._jobs(row, stack)
                else:
                    samples = self._fetches(row, stack)
            self._measured[row.trial] = samples
        return self._measured[row.trial]

    def _alternate(self, contenders: Mapping[str, Callable[[int], Sample]], runs: int) -> Samples:
        samples: Samples = {label: [] for label in contenders}
        for number in range(1, runs + 1):
            for label in list(contenders)[:: 1 if number % 2 else -1]:
                sample = contenders[label](number)
                samples[label].append(sample)
                shown = " ".join(f"{key}={value:.5g}" for key, value in sample.items() if value)
                progress(f"  {label}: {shown}")
        return samples

    def _starters(self, trial: Trial, place: Place = APART) -> dict[str, Callable[[int], Server]]:
        """For each contender, what starts a new process of it on a given port."""
        starters: dict[str, Callable[[int], Server]] = {}
        if self.plan.with_stock:
            starters[STOCK] = partial(self.rig.start_stock, trial.mode, place=place)
        for variant in self.plan.variants:
            starters[variant.label] = partial(self.rig.start_faro, variant, trial, place=place)
        return starters

    def _servers(self, row: Row, stack: ExitStack) -> Iterator[tuple[str, Server, Trial]]:
        self._warm(row.trial.mode)
        if self.plan.with_stock:
            yield STOCK, self.rig.shared_stock(row.trial.mode), row.trial
        for variant in self.plan.variants:
            trials = {variant.label: row.trial, baseline_of(variant.label): row.baseline}
            for label, trial in trials.items():
                if trial:
                    yield label, stack.enter_context(self.rig.start_faro(variant, trial)), trial

    def _warm(self, mode: Mode) -> None:
        """Let both JVMs compile their hot paths for this mode."""
        if self.rig.warm_mode == mode:
            return
        self.rig.warm_mode = mode
        trial = Trial(MEDIUM.blocks, mode=mode)
        with ExitStack() as stack:
            server = (
                self.rig.shared_stock(mode)
                if self.plan.with_stock
                else stack.enter_context(self.rig.start_faro(self.plan.variants[0], trial))
            )
            self._exercise(server, _PLAIN_WARMING if mode == "plain" else [trial])

    def _exercise(self, server: Server, trials: Sequence[Trial] = _PLAIN_WARMING) -> None:
        progress(f"  warming for {self.plan.warm_seconds:g} s")
        for trial in trials:
            with self.rig.connect(server, trial) as session:
                session.run(self.plan.warm_seconds / len(trials))

    def _fetches(self, row: Row, stack: ExitStack) -> Samples:
        sessions = {
            label: stack.enter_context(self.rig.connect(server, trial))
            for label, server, trial in self._servers(row, stack)
        }
        seconds, rate = self.plan.seconds, None
        # Unrecorded: fills the caches, and lets the JVMs recompile for this kind of load.
        slowest = min(session.run(seconds / 2)["blocks_per_s"] for session in sessions.values())
        if row.trial.kind == "paced":
            # A p99 needs hundreds of fetches.
            seconds *= 4
            rate = self.plan.rate or slowest / 2 / row.trial.per_fetch

        def run(session: Session, seed: int) -> Sample:
            return with_paths(session.server, partial(session.run, seconds, seed, rate))

        contenders = {label: partial(run, session) for label, session in sessions.items()}
        return self._alternate(contenders, self.plan.runs)

    def _starts(self, trial: Trial) -> Samples:
        request = wire.register_executor("start", "0", [self.rig.disks(1)[0] / "start"])
        time_start = partial(_time_start, self.rig.link.host, request)
        contenders = {label: partial(time_start, s) for label, s in self._starters(trial).items()}
        return self._alternate(contenders, self.plan.runs)

    def _jobs(self, row: Row, stack: ExitStack) -> Samples:
        conf = {"spark.shuffle.readHostLocalDisk": "false"}
        contenders = {}
        for label, start in self._starters(row.trial, Place(beside_client=True)).items():
            server = stack.enter_context(start(0))
            folder = self.rig.fresh_folder()
            application = Application(SPARK_4, folder, server, conf, executors=2, java_options=())
            stack.enter_context(application).await_executors()
            contenders[label] = partial(_time_job, application, server, row.trial.blocks)
            # Unrecorded: warms the JVMs.
            for _ in range(2):
                contenders[label](0)
        return self._alternate(contenders, min(self.plan.runs, 3))


def with_paths(server: Server, work: Callable[[], Sample]) -> Sample:
    """Do the work. If faro served it, add how its bytes travelled."""
    if not isinstance(server, Faro):
        return work()
    before, sample, after = server.metrics(), work(), server.metrics()

    def grown(name: str, **labels: str) -> float:
        return after.sum(name, **labels) - before.sum(name, **labels)

    served = grown("faro_served_bytes_total")
    for path in ("gather", "splice", "sendfile"):
        sample[f"{path}_percent"] = 100 * grown("faro_served_bytes_total", path=path) / served
    if "faro_loaded_bytes_total" in after.text:
        sample["loaded_per_byte"] = grown("faro_loaded_bytes_total") / served
    return sample


def _time_start(host: str, request: bytes, start: Callable[[int], Server], _run: int) -> Sample:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ThreadPoolExecutor() as pool:
        began = time.perf_counter()
        starting = pool.submit(start, port)
        try:
            while not (starting.done() and starting.exception()):
                try:
                    with wire.Connection(port, host) as connection:
                        reply = connection.rpc(request)
                        elapsed = time.perf_counter() - began
                        break
                except ConnectionRefusedError:
                    time.sleep(0.001)
        finally:
            starting.result().process.kill()
    if reply.kind != wire.Frame.RPC_RESPONSE:
        raise ToolError(f"the first request was refused: {reply.body.decode()}")
    return {"start_ms": elapsed * 1e3}


def _time_job(application: Application, server: Server, blocks: Blocks, _run: int) -> Sample:
    cpu = usage.cpu_seconds(server.process.pid)
    shape = {"maps": blocks.maps, "reducers": blocks.reducers, "block_bytes": blocks.bytes}
    written, read = application.write("job", **shape), application.read("job")
    cpu = usage.cpu_seconds(server.process.pid) - cpu
    if not (read.clean and read.remote_blocks):
        raise application.failure(f"the job did not run cleanly through the service: {read}")
    application.run("remove", name="job")
    return {
        "job_s": written.seconds + read.seconds,
        "reduce_s": read.seconds,
        "job_cpu_s": cpu,
        "remote_blocks": read.remote_blocks,
    }
