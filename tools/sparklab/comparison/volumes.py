"""Disks that are capped as cloud volumes are: ext4 on loop devices, read from a control group.

The mounts are in a namespace of our own, so they and their devices go with our processes.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..cache import ToolError, run
from ..process import wait_until
from . import usage
from .network import CLONE_NEWNS, unshare

BYTES_PER_S = 250 << 20
READ_KIB_MAX = 256
"""A cloud volume counts a longer read as several."""

# In this order, because setting the first resets the second. That is the kernel's own choice for a
# spindle with such reads, and it serves stock better than the 128 of other disks.
_QUEUE = {"max_sectors_kb": READ_KIB_MAX, "read_ahead_kb": 2 * READ_KIB_MAX}
_IMAGE_BYTES = 64 << 30
_CGROUPS = Path("/sys/fs/cgroup")


def keep_mounts_private() -> bool:
    """Call before starting any process that is to see the disks. Says whether we may mount."""
    try:
        unshare(CLONE_NEWNS)
    except PermissionError:
        return False
    run("make the mounts private", ["mount", "--make-rprivate", "/"])
    return True


@dataclass(frozen=True)
class Reads:
    count: int
    bytes: int

    def __sub__(self, earlier: "Reads") -> "Reads":
        return Reads(self.count - earlier.count, self.bytes - earlier.bytes)


class Volumes(ExitStack):
    """Makes disks in `folder`. Their caps hold for the commands that start with `prefix`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._devices: dict[Path, Path] = {}
        """For each mount point, its device in sysfs."""
        self._is_v2 = (_CGROUPS / "cgroup.controllers").exists()
        parents = ["", ""] if self._is_v2 else ["blkio", "memory"]
        self._io, self._memory = (_CGROUPS / p / f"faro-compare-{os.getpid()}" for p in parents)
        join = 'echo $$ >"$0/cgroup.procs" && echo $$ >"$1/cgroup.procs" && shift && exec "$@"'
        self.prefix = ["sh", "-c", join, str(self._io), str(self._memory)]

    def disks(self, count: int) -> list[Path]:
        if not self._devices:
            self._make_groups()
        while len(self._devices) < count:
            self._add_disk(self._folder / f"volume-{len(self._devices)}")
        return list(self._devices)[:count]

    def cap(self, reads_per_s: int | None) -> None:
        """Set each disk's cap, or lift it."""
        for device in self._devices.values():
            number = (device / "dev").read_text().strip()
            iops, bps = (reads_per_s, BYTES_PER_S) if reads_per_s else (0, 0)
            if self._is_v2:
                limits = f"riops={iops or 'max'} rbps={bps or 'max'}"
                (self._io / "io.max").write_text(f"{number} {limits}")
            else:
                (self._io / "blkio.throttle.read_iops_device").write_text(f"{number} {iops}")
                (self._io / "blkio.throttle.read_bps_device").write_text(f"{number} {bps}")

    def limit_cache(self, room_bytes: int | None) -> None:
        """Leave the page cache that much beyond what the processes now hold, or lift the limit."""
        limit, used, cache, unlimited = (
            ("memory.max", "memory.current", "file", "max")
            if self._is_v2
            else ("memory.limit_in_bytes", "memory.usage_in_bytes", "cache", "-1")
        )
        stat = (self._memory / "memory.stat").read_text()
        cached = int(re.findall(rf"^{cache} (\d+)$", stat, re.MULTILINE)[0])
        held = int((self._memory / used).read_text()) - cached
        (self._memory / limit).write_text(str(held + room_bytes) if room_bytes else unlimited)

    def evict(self) -> None:
        usage.evict(list(self._devices))

    def reads(self) -> Reads:
        """So far, of all disks. Reads that the kernel joined after the cap count singly."""
        stats = [(device / "stat").read_text().split() for device in self._devices.values()]
        count = sum(int(stat[0]) + int(stat[1]) for stat in stats)
        return Reads(count, sum(512 * int(stat[2]) for stat in stats))

    def _make_groups(self) -> None:
        for group in {self._io, self._memory}:
            group.mkdir()
            self.callback(wait_until, f"{group} to empty", lambda g=group: _remove(g), 30)
        if self._is_v2 and not all((self._io / f"{c}.max").exists() for c in ("io", "memory")):
            raise ToolError(
                f"a capped disk needs io and memory in {_CGROUPS}/cgroup.subtree_control"
            )

    def _add_disk(self, mount_point: Path) -> None:
        image = mount_point.with_suffix(".img")
        mount_point.mkdir(parents=True)
        with image.open("wb") as file:
            file.truncate(_IMAGE_BYTES)
        # With no journal and few inodes this is quick, and leaves no work for the background.
        layout = ["-b4096", "-N100000", "-O^has_journal", "-Elazy_itable_init=0,nodiscard"]
        run("make a file system", ["mkfs.ext4", "-q", *layout, image])
        # Without direct I/O the image's own page cache would answer.
        attach: Sequence[str | Path] = ["losetup", "--find", "--show", "--direct-io=on", image]
        device = Path(run("make a loop device", attach).split()[-1])
        try:
            run("mount the disk", ["mount", "-o", "noatime", device, mount_point])
        finally:
            # The kernel puts this off until the device is unmounted.
            run("release the loop device", ["losetup", "--detach", device])
        self.callback(run, "unmount the disk", ["umount", "--lazy", mount_point])
        self._devices[mount_point] = Path("/sys/block", device.name)
        for name, value in _QUEUE.items():
            setting = self._devices[mount_point] / "queue" / name
            self.callback(setting.write_text, setting.read_text())
            setting.write_text(str(value))


def _remove(group: Path) -> bool:
    """A killed process takes a moment to leave its group."""
    with contextlib.suppress(OSError):
        group.rmdir()
    return not group.exists()
