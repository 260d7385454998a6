"""A running guest. It has no network device, so commands go over its second serial port."""

import subprocess
from functools import cache
from pathlib import Path

from ..cache import ToolError
from ..process import Helper
from ..servers import faro_binary
from . import image
from .guest.volumes import DISKS

_DISK_BYTES = 512 << 20
_QEMU = (
    *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-nic", "none", "-display", "none"),
    *("-smp", "2", "-m", "1536"),
)
_KVM = ("-accel", "kvm", "-cpu", "host")
_EMULATION = ("-accel", "tcg")
# A panic ends qemu. The rest saves time under emulation.
_BOOT_OPTIONS = "console=ttyS0 panic=-1 mitigations=off cryptomgr.notests"


class Machine(Helper):
    """Boots that kernel, with its disks and logs in `folder`."""

    def __init__(self, kernel: str, folder: Path) -> None:
        self._console = folder / "console.log"
        self._console.touch()
        initrd = folder / "initrd"
        image.write_initrd(kernel, faro_binary(), initrd)
        command = [
            *_QEMU,
            *(_KVM if _kvm_boots(kernel) else _EMULATION),
            *("-kernel", str(image.vmlinuz(kernel)), "-initrd", str(initrd)),
            *("-append", f"{_BOOT_OPTIONS} loglevel=5"),
            *("-serial", f"file:{self._console}", "-serial", "stdio"),
        ]
        for name in DISKS:
            with (folder / name).open("wb") as disk:
                disk.truncate(_DISK_BYTES)
            command += ["-drive", f"id={name},file={folder / name},if=none,format=raw,cache=unsafe"]
            command += ["-device", f"virtio-blk-pci,drive={name},serial={name}"]
        super().__init__(command, folder / "qemu.log")
        try:
            self.release: str = self.receive()["release"]
        except BaseException:
            self.kill()
            raise
        finally:
            # qemu has them open, and a failed run should leave only its logs.
            for name in (initrd.name, *DISKS):
                (folder / name).unlink()

    def output(self) -> str:
        return self._console.read_text(errors="replace") + super().output()

    def check(self, name: str, **arguments: object) -> object:
        """What that function of `guest.checks` returns. Prints the logs, for pytest to keep."""
        reply = self.call(name, **arguments)
        print(f"The console of {self.release}:\n{self.output()}\n{reply['logs']}")
        if "failure" in reply:
            raise ToolError(f"in the guest:\n{reply['failure']}")
        return reply["result"]


@cache
def _kvm_boots(kernel: str) -> bool:
    """Whether the kernel gets as far as missing its root. A nested KVM may open, and then hang."""
    boot = ["-kernel", str(image.vmlinuz(kernel)), "-append", _BOOT_OPTIONS, "-serial", "stdio"]
    try:
        done = subprocess.run(
            [*_QEMU, *_KVM, *boot], stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root" in done.stdout
