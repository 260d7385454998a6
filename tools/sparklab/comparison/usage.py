"""What the kernel says that a process has used, and of the machine."""

import contextlib
import os
import platform
import re
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads, past and present. io_uring's workers are threads."""
    # The id that clock_getcpuclockid(3) gives, for which Python has no call.
    return time.clock_gettime(~pid << 3 | 2)


def resident_mb(pid: int) -> float:
    return int(_field(f"/proc/{pid}/status", "VmRSS").split()[0]) * 1024 / 1e6


def disk_bytes(pid: int) -> int:
    return int(_field(f"/proc/{pid}/io", "read_bytes"))


def threads_off_cpu(pid: int, cpu: int) -> int:
    """How many of its threads may run elsewhere: kernel workers do not inherit an affinity."""
    count = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            count += os.sched_getaffinity(int(thread.name)) != {cpu}
    return count


def evict(folder: Path) -> None:
    """Drop the data files from the page cache. Needs no privilege."""
    for path in folder.glob("*/*.data"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def preload(folder: Path) -> None:
    """Bring every file into the page cache: some hosts reclaim idle pages within seconds."""
    with Path(os.devnull).open("wb") as nowhere:
        for path in folder.glob("*/*"):
            with path.open("rb", buffering=0) as file:
                while os.sendfile(nowhere.fileno(), file.fileno(), None, 1 << 30):
                    pass


def machine() -> str:
    model = _field("/proc/cpuinfo", "model name") or platform.machine()
    control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return f"{os.cpu_count()} CPUs ({model}), Linux {platform.release()}, TCP {control}"


def _field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""
