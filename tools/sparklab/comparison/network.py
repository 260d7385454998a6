"""The link between the client and the servers: a veth pair if we may make one, or loopback.

The namespaces have no names, so they go with our processes, however those end.
"""

import ctypes
import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..cache import ToolError, run
from ..process import LOOPBACK, Process

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000

_SERVER, _CLIENT, _MTU = "10.77.0.1", "10.77.0.2", 9000


@dataclass(frozen=True)
class Link:
    host: str
    """The servers' address."""
    prefix: Sequence[str]
    """Runs a command on the servers' side."""
    description: str


def unshare(namespaces: int) -> None:
    """Move this thread, and whatever it starts from now on, into new namespaces."""
    if ctypes.CDLL(None, use_errno=True).unshare(namespaces) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def loopback(reason: str) -> Link:
    control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return Link(LOOPBACK, (), f"loopback with TCP {control} ({reason})")


@contextmanager
def two_hosts(folder: Path, server_cpu: int, client_cpu: int) -> Iterator[Link]:
    """Make this process the client's host, which reaches nothing but the servers' host."""
    if shutil.which("ip") is None:
        yield loopback("network namespaces need iproute2")
        return
    try:
        unshare(CLONE_NEWNET)
    except PermissionError:
        yield loopback("network namespaces need root")
        return
    hold = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
    with Process(hold, folder / "namespace.log", stdin=subprocess.PIPE) as holder:
        holder.wait_for("ready")
        far = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        pair = f"ip link add eth0 type veth peer name eth0 netns {holder.pid}"
        run("make a veth pair", pair.split())
        _configure(far, _SERVER, _CLIENT, server_cpu)
        _configure([], _CLIENT, _SERVER, client_cpu)
        yield Link(_SERVER, far, f"two network namespaces on a veth pair (MTU {_MTU}) with CUBIC")


def _configure(prefix: Sequence[str], address: str, peer: str, cpu: int) -> None:
    mask = f"{1 << cpu % 32:x}" + ",00000000" * (cpu // 32)
    steps = [
        "ip link set lo up",
        f"ip link set eth0 mtu {_MTU} up",
        f"ip address add {address}/32 dev eth0",
        # A route chooses the congestion control whatever the host's settings allow.
        f"ip route add {peer} dev eth0 congctl cubic",
        f"ip route replace local {LOOPBACK} dev lo table local congctl cubic",
        # As with a real card, each side does its receiving on its own CPU. Only a new sysfs shows
        # this namespace's devices.
        "mount -t sysfs sysfs /sys",
        f"echo {mask} > /sys/class/net/eth0/queues/rx-0/rps_cpus",
    ]
    run("set up the veth pair", [*prefix, "unshare", "--mount", "sh", "-ec", "\n".join(steps)])


@contextmanager
def capped(link: Link, mbit: int) -> Iterator[None]:
    """Let the servers' side send only so many megabits a second, through one queue."""
    if not link.prefix:
        raise ToolError(f"a capped link needs the veth pair, but this is {link.description}")
    qdisc = [*link.prefix, "tc", "qdisc"]
    # A queue so long drops nothing, so the shares come from the senders and not from chance.
    bucket = f"tbf rate {mbit}mbit burst 256kb latency 500ms"
    run("cap the link", [*qdisc, "add", "dev", "eth0", "root", *bucket.split()])
    try:
        yield
    finally:
        run("lift the link's cap", [*qdisc, "delete", "dev", "eth0", "root"])


def received_bytes(port: int) -> Counter[int]:
    """For each process on our side, what its open connections to that port have received."""
    sockets = run("list the sockets", ["ss", "-HtinpO", f"dport = :{port}"])
    received: Counter[int] = Counter()
    for pid, count in re.findall(r"pid=(\d+).* bytes_received:(\d+)", sockets):
        received[int(pid)] += int(count)
    return received
