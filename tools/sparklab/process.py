"""Child processes that log to a file and never outlive their `with` block."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from .cache import ToolError

DEADLINE_S = 600.0
"""Only a hang takes this long, even on a machine that is busy with other work."""

LOOPBACK = "127.0.0.1"

T = TypeVar("T")


def wait_until(
    what: str, probe: Callable[[], T | None], timeout: float = DEADLINE_S, every: float = 0.02
) -> T:
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise ToolError(f"waited {timeout:.0f} s in vain for {what}")
        time.sleep(every)
    return found


class Process:
    """A child in a process group of its own, so that its children end with it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: int | None = None,
    ) -> None:
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        # Spark's variables in the caller's shell must not redirect a test.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SPARK_", "_SPARK"))}
        loopback = {"SPARK_LOCAL_IP": LOOPBACK, "SPARK_LOCAL_HOSTNAME": LOOPBACK}
        with log.open("wb") as output:
            self.child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**inherited, **loopback, **(env or {})},
                stdin=stdin,
                stdout=output if stdout is None else stdout,
                stderr=output,
                bufsize=0,
                process_group=0,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self.child.pid

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self, what: str) -> ToolError:
        return ToolError(f"{what}. The end of {self.log}:\n{self.output()[-4000:]}")

    def wait_for(self, pattern: str) -> re.Match[str]:
        """Wait until the log matches `pattern`. Fails at once if the process exits first."""

        def probe() -> re.Match[str] | None:
            status = self.child.poll()
            found = re.search(pattern, self.output())
            if found is None and status is not None:
                raise self.failure(f"the process exited with status {status}")
            return found

        return wait_until(f"{pattern!r} in {self.log}", probe)

    def wait(self) -> int:
        return self.child.wait(DEADLINE_S)

    def terminate(self) -> int:
        """Send SIGTERM and return the exit status."""
        self.child.terminate()
        return self.wait()

    def kill(self) -> None:
        # Once the child is reaped its id may belong to a stranger.
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.child.wait()
        for pipe in (self.child.stdin, self.child.stdout):
            if pipe:
                pipe.close()


class Helper(Process):
    """A Java helper built on `Commands`: one JSON object a line, each way."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(command, log, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.child.stdin and self.child.stdout
        self._commands: IO[bytes] = self.child.stdin
        self._replies: IO[bytes] = self.child.stdout

    def send(self, op: str, **arguments: object) -> None:
        """Start a command. `receive` waits for its end."""
        # If the helper has died, `receive` says so, with its log.
        with contextlib.suppress(BrokenPipeError):
            self._commands.write(json.dumps({"op": op, **arguments}).encode() + b"\n")

    def has_reply(self, timeout: float = 0) -> bool:
        return bool(select.select([self._replies], [], [], timeout)[0])

    def receive(self) -> dict[str, Any]:
        if not self.has_reply(DEADLINE_S):
            raise self.failure(f"no reply in {DEADLINE_S:.0f} s")
        line = self._replies.readline()
        if not line:
            raise self.failure("the helper exited")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise self.failure(reply["error"])
        return reply

    def call(self, op: str, **arguments: object) -> dict[str, Any]:
        self.send(op, **arguments)
        return self.receive()
