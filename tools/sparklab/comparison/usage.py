"""What the kernel says that a process has used, and of the machine."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads, past and present. io_uring's workers are threads."""
    # The id that clock_getcpuclockid(3) gives, for which Python has no call.
    return time.clock_gettime(~pid << 3 | 2)


def busy_seconds(cpu: int) -> float:
    """A clock that stops while that CPU is idle, in steps of 10 ms.

    Unlike a process's clock, it counts the network's work wherever the kernel does that. The
    kernel times idleness exactly, but only samples the other states.
    """
    line = re.search(rf"^cpu{cpu} (.*)$", Path("/proc/stat").read_text(), re.MULTILINE)
    assert line
    idle, waiting_for_disk = map(int, line[1].split()[3:5])
    return time.monotonic() - (idle + waiting_for_disk) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    return int(_field(f"/proc/{pid}/status", "VmRSS").split()[0]) * 1024 / 1e6


def peak_mb(pid: int) -> float:
    return int(_field(f"/proc/{pid}/status", "VmHWM").split()[0]) * 1024 / 1e6


def reset_peak_mb(pid: int) -> float:
    """Make the kernel forget the highest resident size so far. Returns the present one."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return resident_mb(pid)


def disk_bytes(pid: int) -> int:
    return int(_field(f"/proc/{pid}/io", "read_bytes"))


def threads_off_cpu(pid: int, cpu: int) -> int:
    """How many of its threads may run elsewhere: kernel workers do not inherit an affinity."""
    count = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            count += os.sched_getaffinity(int(thread.name)) != {cpu}
    return count


def evict(folders: Sequence[Path]) -> None:
    """Drop the data files from the page cache. Needs no privilege."""
    for path in _files(folders, "*.data"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def preload(folders: Sequence[Path], pattern: str = "shuffle*") -> None:
    """Bring the files into the page cache: some hosts reclaim idle pages within seconds."""
    with Path(os.devnull).open("wb") as nowhere:
        for path in _files(folders, pattern):
            with path.open("rb", buffering=0) as file:
                while os.sendfile(nowhere.fileno(), file.fileno(), None, 1 << 30):
                    pass


def machine() -> str:
    model = _field("/proc/cpuinfo", "model name") or platform.machine()
    return f"{os.cpu_count()} CPUs ({model}), Linux {platform.release()}"


def _files(folders: Sequence[Path], pattern: str) -> Iterator[Path]:
    return (path for folder in folders for path in folder.rglob(pattern))


def _field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""
