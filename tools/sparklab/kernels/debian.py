"""Packages of any Debian release, unpacked into a folder. Nothing is installed on the host."""

import getpass
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..cache import ToolError, run

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpack(codename: str, packages: Sequence[str], tree: Path, only: str = "*") -> None:
    """Fetch the packages with all that they depend on, and unpack the files that match `only`."""
    print(f"Fetching packages of {codename} into {tree}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        apt = _private_apt(codename, Path(scratch))
        run(f"list the packages of {codename}", [*apt, "update", "--error-on=any"])
        download = ["install", "--download-only", "--no-install-recommends"]
        run(f"fetch packages of {codename}", [*apt, *download, *packages])
        for deb in Path(scratch).glob(f"archives/{only}.deb"):
            run(f"unpack {deb.name}", ["dpkg-deb", "--extract", deb, tree])


def _private_apt(codename: str, folder: Path) -> list[str]:
    """An apt that knows one release, takes nothing as installed, and writes only in `folder`."""
    for name in ("lists/partial", "archives/partial", "sources.list.d"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    source = f"deb [arch=amd64 signed-by={_KEYRING}] {_mirror()} {codename} main\n"
    (folder / "sources.list").write_text(source)
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": folder / "sources.list.d",
        "Dir::State": folder,
        "Dir::State::Status": folder / "status",
        "Dir::Cache": folder,
        # apt's own user may not enter the cache.
        "APT::Sandbox::User": getpass.getuser(),
    }
    return ["apt-get", "-qy", *(f"-o{key}={value}" for key, value in settings.items())]


def _mirror() -> str:
    """Where this host gets Debian's main archive."""
    main_archive = ["Origin: Debian", "Label: Debian", "Identifier: Packages"]
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", *main_archive]
    mirrors = run("read apt's sources", listing).split()
    if not mirrors:
        raise ToolError("apt knows no mirror of Debian: run `apt-get update` on a Debian host")
    return mirrors[0]
