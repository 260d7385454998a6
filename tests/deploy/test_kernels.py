"""faro with fewer system calls: under its seccomp profile, and as on an old kernel."""

import errno
import json
import socket
import sys
from pathlib import Path

from common import DEPLOY, attempt, fetch_checked_blocks

from sparklab import Faro

PROFILE = json.loads((DEPLOY / "seccomp.json").read_text())

CALLS_SINCE_LINUX_3_2 = (
    "clone3 close_range copy_file_range epoll_pwait2 faccessat2 getrandom io_uring_enter "
    "io_uring_register io_uring_setup membarrier memfd_create openat2 pidfd_open "
    "pidfd_send_signal preadv2 pwritev2 renameat2 rseq statx"
)


def confined(profile):
    return [sys.executable, str(Path(__file__).with_name("confine.py")), json.dumps(profile)]


def failing(names, number, **arguments):
    args = [
        {"index": index, "op": "SCMP_CMP_EQ", "value": value} for index, value in arguments.values()
    ]
    return {"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": number, "args": args}


def serve_hand_over_and_stop(faro):
    fetch_checked_blocks(faro)
    faro.take_over()
    fetch_checked_blocks(faro)
    assert json.loads(faro.get("/healthz"))["degraded"] is None
    assert faro.process.terminate() == 0


def test_the_profile_has_every_call_that_faro_makes(tmp_path):
    # A call that is missing kills faro here, where it might otherwise be silently done without.
    # The C library tries clone3 first, whose flags no profile can see.
    rules = [*PROFILE["syscalls"], failing(["clone3"], errno.ENOSYS)]
    strict = {"defaultAction": "SCMP_ACT_KILL_PROCESS", "syscalls": rules}
    with Faro(tmp_path, flags=["--io", "uring"], prefix=confined(strict)) as faro:
        serve_hand_over_and_stop(faro)


def test_the_profile_refuses_what_it_does_not_list():
    probe = "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.unshare(0); "
    done = attempt(*confined(PROFILE), sys.executable, "-c", probe + "exit(ctypes.get_errno())")
    assert done.returncode == errno.ENOSYS, done.stderr


def test_faro_serves_with_only_what_the_oldest_kernel_has(tmp_path):
    option = {"level": (1, socket.IPPROTO_TCP), "name": (2, socket.TCP_NOTSENT_LOWAT)}
    rules = [
        failing(CALLS_SINCE_LINUX_3_2.split(), errno.ENOSYS),
        failing(["setsockopt"], errno.ENOPROTOOPT, **option),
    ]
    old = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}
    with Faro(tmp_path, prefix=confined(old), env={"FARO_IO": "auto"}) as faro:
        assert "using epoll" in faro.process.output()
        serve_hand_over_and_stop(faro)
