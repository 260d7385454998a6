"""What a guest boots: a kernel, and a root file system that lives in its memory."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ..cache import cached, run
from . import debian

KERNELS = {"5.10": "bullseye", "6.1": "bookworm"}
"""Each kernel, and the release of Debian that has it."""

_PROGRAMS = (
    "busybox",
    "dmsetup",
    "e2fsprogs",
    "kmod",
    "libgcc-s1",
    "mdadm",
    "python3",
    "util-linux",
    "xfsprogs",
)
_MODULES = (
    "arch",
    "crypto",
    "drivers/block",
    "drivers/dax",
    "drivers/md",
    "drivers/virtio",
    "fs/ext4",
    "fs/jbd2",
    "fs/mbcache.ko",
    "fs/xfs",
    "lib",
)


def vmlinuz(kernel: str) -> Path:
    return _kernel(kernel) / "vmlinuz"


def write_initrd(kernel: str, faro: Path, initrd: Path) -> None:
    """Debian's programs and the kernel's modules, with that faro and these tools on top."""
    here, ours = Path(__file__).parent, initrd.with_suffix(".tree")
    shutil.copytree(here.parent, ours / "opt/sparklab")
    shutil.copy(faro, ours / "opt/faro")
    shutil.copy(here / "guest/init.sh", ours / "init")
    _pack(ours, initrd)
    # The kernel unpacks one archive after another.
    with initrd.open("ab") as archives:
        for folder in (_programs(), _kernel(kernel)):
            archives.write((folder / "files.cpio").read_bytes())


def _programs() -> Path:
    def fetch(folder: Path) -> None:
        tree = folder / "tree"
        debian.unpack("bookworm", _PROGRAMS, tree)
        shutil.rmtree(tree / "usr/share")
        # The packages leave this to their installation, and an emulated CPU is slow at it.
        library = tree / "usr/lib/python3.11"
        run("compile Python's library", [tree / "usr/bin/python3", "-Im", "compileall", library])
        _pack(tree, folder / "files.cpio")

    return _cached("programs", _PROGRAMS, fetch)


def _kernel(kernel: str) -> Path:
    def fetch(folder: Path) -> None:
        package, tree = folder / "package", folder / "tree"
        debian.unpack(KERNELS[kernel], ["linux-image-amd64"], package, f"linux-image-{kernel}.*")
        (modules,) = package.glob("lib/modules/*")
        (package / f"boot/vmlinuz-{modules.name}").rename(folder / "vmlinuz")
        for name in (*(f"kernel/{part}" for part in _MODULES), "modules.builtin", "modules.order"):
            kept = tree / modules.relative_to(package) / name
            kept.parent.mkdir(parents=True, exist_ok=True)
            (modules / name).rename(kept)
        shutil.rmtree(package)
        run("index the modules", ["/sbin/depmod", "--basedir", tree, modules.name])
        _pack(tree, folder / "files.cpio")

    return _cached(kernel, _MODULES, fetch)


def _cached(name: str, contents: Sequence[str], fetch: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256(" ".join(contents).encode()).hexdigest()
    return cached(f"guest-{name}-{digest[:16]}", fetch)


def _pack(tree: Path, archive: Path) -> None:
    """Turn `tree` into an archive, in which faro's user can read everything."""
    pack = 'cd "$0" && chmod -R a+rX . && find . | cpio --create --format=newc --owner=0:0 >"$1"'
    run(f"pack {tree}", ["bash", "-o", "pipefail", "-c", pack, tree, archive])
    shutil.rmtree(tree)
