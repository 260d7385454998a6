"""Runs the checks that the host asks for: one JSON object a line, each way."""

import json
import os
import sys
import tempfile
import traceback
import tty
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from . import checks

_HANG_S = 300


def _run(op: str, **arguments: object) -> dict[str, Any]:
    folder = Path(tempfile.mkdtemp())
    check = ThreadPoolExecutor(1).submit(getattr(checks, op), folder, **arguments)
    reply: dict[str, Any]
    if not wait([check], _HANG_S).done:
        # The stacks of blocked threads go to the console.
        Path("/proc/sys/kernel/printk").write_text("8")
        Path("/proc/sysrq-trigger").write_text("w")
        reply = {"failure": f"no end in {_HANG_S} s"}
    elif error := check.exception():
        reply = {"failure": "".join(traceback.format_exception(error))}
    else:
        reply = {"result": check.result()}
    logs = [f"{log.name}:\n{log.read_text()[-8000:]}" for log in sorted(folder.glob("*.log"))]
    return {**reply, "logs": "\n".join(logs)}


def main() -> None:
    if os.getpid() != 1:
        sys.exit("this program formats disks, so it runs only as a guest's first process")
    port = Path("/dev/ttyS1")
    with port.open() as commands, port.open("w") as replies:
        tty.setraw(commands)
        print(json.dumps({"release": os.uname().release}), file=replies, flush=True)
        for command in commands:
            print(json.dumps(_run(**json.loads(command))), file=replies, flush=True)


if __name__ == "__main__":
    main()
