"""One machine of the cluster: namespaces and cgroups of its own, and the processes in them."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from ..cache import ToolError
from ..process import DEADLINE_S, Process
from . import cgroups
from .programs import runtime_usr

_NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid")
_JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


class Machine:
    """Its /mnt, /var/lib and /var/log are in `folder`, beside its daemons' logs."""

    def __init__(
        self,
        name: str,
        address: str,
        folder: Path,
        cgroup_tops: Sequence[Path],
        env: Mapping[str, str],
    ) -> None:
        self.name, self.address, self.folder = name, address, folder
        own = [str(top / name) for top in cgroup_tops]
        self._join = ["sh", "-ec", _JOIN_CGROUPS, "sh", *own, "--"]
        # Nothing else of the caller's environment, such as a proxy, may reach the cluster.
        self._env = ["env", "-i", *(f"{key}={value}" for key, value in env.items())]
        self._daemons: list[Process] = []

    def __enter__(self) -> Self:
        unshare = ["unshare", *_NAMESPACES, "--kill-child", "--mount-proc"]
        boot = [Path(__file__).with_name("boot.sh"), self.name, self.folder, runtime_usr()]
        command = [*self._join, *unshare, *self._env, *map(str, boot), *cgroups.hierarchies()]
        self._unshare = Process(command, self.folder / "boot.log", stdin=subprocess.PIPE)
        try:
            self._unshare.wait_for("booted")
        except BaseException:
            self._unshare.kill()
            raise
        parent = self._unshare.pid
        self.pid = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
        return self

    def __exit__(self, *_: object) -> None:
        # Process 1 ends last, and only once each daemon's parent, out here, has reaped its child.
        self._unshare.child.communicate(timeout=DEADLINE_S)
        for daemon in self._daemons:
            daemon.kill()
        for data in ("mnt", "var/lib"):
            shutil.rmtree(self.folder / data)

    def command(self, *words: str | Path) -> list[str]:
        """The command that runs `words` on this machine."""
        enter = ["nsenter", f"--target={self.pid}", *_NAMESPACES]
        return [str(word) for word in (*self._join, *enter, *self._env, *words)]

    def start(self, *words: str | Path) -> Process:
        """Start a daemon, which runs for as long as the machine does."""
        self._daemons.append(Process(self.command(*words), self.folder / f"{words[0]}.log"))
        return self._daemons[-1]

    def attempt(self, *words: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        for daemon in self._daemons:
            if daemon.child.poll() is not None:
                raise daemon.failure(f"a daemon of {self.name} exited")
        return subprocess.run(
            self.command(*words),
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=DEADLINE_S,
        )

    def succeeds(self, *words: str | Path) -> bool:
        return self.attempt(*words).returncode == 0

    def run(self, *words: str | Path, stdin: str = "") -> str:
        """Run a command to its end and return its standard output."""
        done = self.attempt(*words, stdin=stdin)
        if done.returncode != 0:
            raise ToolError(f"{words[0]} failed on {self.name}:\n{done.stdout}{done.stderr}")
        return done.stdout
