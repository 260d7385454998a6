"""The cluster's cgroups. They lie under the caller's own, whose limits therefore bind them."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..cache import ToolError
from ..process import wait_until

_WANTED = {"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids"}
_PREFIX = "faro-cluster-"


def hierarchies() -> dict[str, Path]:
    """The folder of this process's cgroup, by the controllers that it is mounted with."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "name=systemd" or _WANTED.intersection(controllers.split(",")):
            found[controllers] = Path("/sys/fs/cgroup", controllers.removeprefix("name="), path[1:])
    if "memory" not in found:
        raise ToolError("the cluster needs a host with cgroup v1, and this one has only v2")
    return found


@contextlib.contextmanager
def created(machines: Sequence[str]) -> Iterator[list[Path]]:
    """Yields a folder in each hierarchy, which has a cgroup for each machine."""
    own = hierarchies().values()
    # Those of a run that was killed, and so could not remove them.
    for old in (old for folder in own for old in folder.glob(f"{_PREFIX}*")):
        if not Path("/proc", old.name.removeprefix(_PREFIX)).exists():
            _remove(old)
    tops = [folder / f"{_PREFIX}{os.getpid()}" for folder in own]
    try:
        for top in tops:
            for cgroup in (top, *(top / name for name in machines)):
                cgroup.mkdir()
                # A cpuset takes no process until it has been given CPUs and memory.
                for setting in (*cgroup.glob("cpuset.cpus"), *cgroup.glob("cpuset.mems")):
                    setting.write_text((cgroup.parent / setting.name).read_text())
        yield tops
    finally:
        wait_until("the cluster's processes to end", lambda: all(map(_remove, tops)))


def _remove(top: Path) -> bool:
    """Fails for as long as a process is left in it."""
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
    return not top.exists()
