"""A release binary that needs no newer C library than the oldest that Rust supports."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from sparklab.cache import ToolError, cached, run

from .project import REPOSITORY, rust_target

GLIBC = "2.17"

_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def build() -> Path:
    tools = f"{_toolchain()}/bin/{platform.machine()}-conda-linux-gnu"
    target = rust_target()
    # A folder of its own, since nothing that the host's compiler built can be reused.
    folder = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve() / "portable"
    cargo_home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    env = {
        "CC": f"{tools}-gcc",
        "AR": f"{tools}-ar",
        f"CARGO_TARGET_{target.upper().replace('-', '_')}_LINKER": f"{tools}-gcc",
        # This also shuts out the builder's own flags, such as target-cpu=native.
        "CARGO_ENCODED_RUSTFLAGS": f"--remap-path-prefix={cargo_home}=cargo",
    }
    command = ["cargo", "build", "--locked", "--release", "--target-dir", str(folder)]
    if subprocess.run(command, cwd=REPOSITORY, env=os.environ | env).returncode != 0:
        raise ToolError("cannot build faro")
    binary = folder / "release/faro"
    if (needed := glibc_needed(binary)) != GLIBC:
        raise ToolError(f"{binary} needs glibc {needed}, not {GLIBC}")
    if re.search(r"^\s+R(UN)?PATH\s", _headers(binary), re.MULTILINE):
        raise ToolError(f"{binary} would look for libraries in a folder of this machine")
    return binary


def glibc_needed(binary: Path) -> str:
    """The newest symbol version that the binary asks for."""
    versions = [GLIBC, *re.findall(r"\bGLIBC_(\d[\d.]*)", _headers(binary))]
    return max(versions, key=lambda version: [int(part) for part in version.split(".")])


def _headers(binary: Path) -> str:
    return run(f"read {binary}", ["objdump", "--private-headers", binary])


def _toolchain() -> Path:
    def fetch(folder: Path) -> None:
        conda = shutil.which("micromamba") or shutil.which("conda")
        if conda is None:
            raise ToolError("install micromamba or conda, or pass --binary with a faro of your own")
        name = _CONDA_PLATFORMS.get(platform.machine())
        if name is None:
            raise ToolError(f"there is no portable build for {platform.machine()}; pass --binary")
        print(f"Fetching a compiler for glibc {GLIBC} into {folder}", file=sys.stderr, flush=True)
        create = [conda, "create", "-y", "--override-channels", "-c", "conda-forge"]
        packages = [f"gcc_impl_{name}=13", f"sysroot_{name}={GLIBC}"]
        run("fetch the compiler", [*create, "-p", folder / "env", *packages])
        # With this file, whatever the compiler links looks for its libraries in the cache.
        for specs in folder.glob("env/lib/gcc/*/*/specs"):
            specs.unlink()

    return cached(f"gcc-13-glibc-{GLIBC}", fetch) / "env"
