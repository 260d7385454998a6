"""The two package formats. The same files give the same bytes, whoever builds them."""

import gzip
import hashlib
import io
import os
import platform
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from string import Template

from sparklab.cache import ToolError, run

from .contents import File
from .project import REPOSITORY, Project

_DEBIAN = REPOSITORY / "deploy/debian"
_TOOLS = {"dpkg-deb": "dpkg", "mvn": "maven", "objdump": "binutils", "strip": "binutils"}


def require_tools() -> None:
    """Fail before the long build, not after it."""
    if missing := sorted({name for tool, name in _TOOLS.items() if not shutil.which(tool)}):
        raise ToolError(f"install {' and '.join(missing)} first")


def deb(
    project: Project, files: dict[str, File], glibc: str, maintainer: str, scratch: Path, out: Path
) -> Path:
    architecture = run("run dpkg", ["dpkg", "--print-architecture"]).strip()
    # To dpkg, only a tilde puts a pre-release before its release.
    version = project.version.replace("-", "~")
    tree = {f"usr/{path}": file for path, file in files.items()}
    tree["usr/share/doc/faro/copyright"] = File.copy(_DEBIAN / "copyright")
    sums = (f"{hashlib.md5(file.data).hexdigest()}  {path}\n" for path, file in tree.items())
    md5sums = "".join(sums)
    control = Template((_DEBIAN / "control").read_text()).substitute(
        version=version,
        architecture=architecture,
        maintainer=maintainer,
        glibc=glibc,
        kibibytes=sum(len(file.data) for file in tree.values()) // 1024,
        description=project.description,
    )
    tree |= {
        "etc/default/faro": File.copy("deploy/systemd/faro.default"),
        "DEBIAN/conffiles": File(b"/etc/default/faro\n"),
        "DEBIAN/control": File(control.encode()),
        "DEBIAN/md5sums": File(md5sums.encode()),
        **{f"DEBIAN/{s}": File.copy(_DEBIAN / s, 0o755) for s in ("postinst", "prerm", "postrm")},
    }
    root = scratch / "deb"
    for path, file in tree.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(file.data)
        (root / path).chmod(file.mode)
    for folder in [root, *root.rglob("*/")]:
        folder.chmod(0o755)
    package = out / f"faro_{version}_{architecture}.deb"
    # The default of some hosts, zstd, is too new for the dpkg of others.
    command = ["dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build"]
    run("build the .deb", [*command, root, package], env={"SOURCE_DATE_EPOCH": str(_timestamp())})
    return package


def tarball(project: Project, files: dict[str, File], out: Path) -> Path:
    top = PurePosixPath(f"faro-{project.version}-linux-{platform.machine()}")
    members: dict[PurePosixPath, File | None] = {top / path: file for path, file in files.items()}
    members |= {folder: None for path in members for folder in path.parents[:-1]}
    package, timestamp = out / f"{top}.tar.gz", _timestamp()
    with (
        gzip.GzipFile(package, "wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for path in sorted(members):
            entry = tarfile.TarInfo(str(path))
            entry.mtime, entry.uname, entry.gname = timestamp, "root", "root"
            if file := members[path]:
                entry.mode, entry.size = file.mode, len(file.data)
                archive.addfile(entry, io.BytesIO(file.data))
            else:
                entry.mode, entry.type = 0o755, tarfile.DIRTYPE
                archive.addfile(entry)
    return package


def _timestamp() -> int:
    if chosen := os.environ.get("SOURCE_DATE_EPOCH"):
        if not chosen.isdecimal():
            raise ToolError(f"SOURCE_DATE_EPOCH is {chosen!r}, not a number of seconds")
        return int(chosen)
    if (REPOSITORY / ".git").exists():
        return int(
            run("date the last commit", ["git", "-C", REPOSITORY, "log", "-1", "--format=%ct"])
        )
    return int((REPOSITORY / "Cargo.toml").stat().st_mtime)
