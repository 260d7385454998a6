"""The per-user cache of downloads and compiled helpers."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


class ToolError(Exception):
    """A failure whose message is enough for the user: no traceback needed."""


def cache_dir() -> Path:
    if chosen := os.environ.get("FARO_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "faro"


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache folder `name`, first filling it with `build` if it is not complete.

    The folder is built in place, because conda environments cannot be moved.
    """
    folder = cache_dir() / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            complete.touch()
    return folder


def run(purpose: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    """Run a command to its end and return its output, or raise with what it printed."""
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"cannot {purpose}: {error}") from error
    if done.returncode != 0:
        raise ToolError(f"cannot {purpose}:\n{done.stdout[-4000:]}")
    return done.stdout
