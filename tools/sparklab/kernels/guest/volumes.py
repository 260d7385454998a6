"""The guest's file systems, each made on its first use."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...cache import run

_DISKS_OF = {"ext4": ["ext4"], "xfs": ["xfs"], "md": ["md-0", "md-1"], "crypt": ["crypt"]}

VOLUMES = tuple(_DISKS_OF)
DISKS = tuple(f"faro-{disk}" for disks in _DISKS_OF.values() for disk in disks)
"""The serial numbers by which the guest finds its disks."""


@dataclass(frozen=True)
class Volume:
    path: Path
    disks: list[Path]
    """Their folders in sysfs."""
    mappings: list[str]
    """The device mapper's devices through which all its reads go."""

    def read_bytes(self) -> int:
        return sum(512 * int((disk / "stat").read_text().split()[2]) for disk in self.disks)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Every read of the device waits meanwhile. The file system is not told."""
        assert self.mappings
        run("suspend the device", ["dmsetup", "suspend", "--nolockfs", *self.mappings])
        try:
            yield
        finally:
            run("resume the device", ["dmsetup", "resume", *self.mappings])


@cache
def mounted(name: str) -> Volume:
    by_serial = {file.read_text(): file.parent for file in Path("/sys/block").glob("*/serial")}
    disks = [by_serial[f"faro-{disk}"] for disk in _DISKS_OF[name]]
    device, mappings = f"/dev/{disks[0].name}", []
    if name == "crypt":
        mappings = [name]
        device = _map(name, disks[0], f"crypt aes-xts-plain64 {os.urandom(32).hex()} 0")
    elif name == "md":
        # md cannot hold reads back, but its members can. The file system still lies right on md.
        mappings = _DISKS_OF[name]
        members = [_map(*member, "linear") for member in zip(mappings, disks, strict=True)]
        device = "/dev/md0"
        # Small chunks, so that most blocks lie on both members.
        shape = ["--level=0", "--chunk=64", f"--raid-devices={len(members)}"]
        run("make the array", ["mdadm", "--create", "--run", device, *shape, *members])
    kind = "xfs" if name == "xfs" else "ext4"
    # Left to itself, ext4 would take blocks of 1 KiB on so small a disk.
    block_size = "size=4096" if kind == "xfs" else "4096"
    run(f"format {device}", [f"mkfs.{kind}", "-q", "-b", block_size, device])
    path = Path("/mnt") / name
    path.mkdir(parents=True)
    # A read that records its time may wait for the journal, though its data is cached.
    run(f"mount {device}", ["mount", "-t", kind, "-o", "noatime", device, path])
    return Volume(path, disks, mappings)


def drop_caches() -> None:
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3")


def _map(name: str, disk: Path, target: str) -> str:
    table = f"0 {int((disk / 'size').read_text())} {target} /dev/{disk.name} 0"
    run(f"map {name}", ["dmsetup", "create", name, "--table", table])
    return f"/dev/mapper/{name}"
