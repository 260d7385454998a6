#!/usr/bin/env python3
"""Build faro's .deb and tarball, for this machine's architecture and glibc 2.17 or later.

Needs Rust, micromamba or conda, Maven with a JDK, binutils and dpkg-deb. The compiler for the old
C library is kept in ~/.cache/faro, or in FARO_CACHE.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path

from release import archives, contents, portable
from release.project import REPOSITORY, Project
from sparklab.command import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=REPOSITORY / "dist", help="default: dist")
    parser.add_argument("--binary", type=Path, help="package this faro, in place of building one")
    parser.add_argument(
        "--maintainer", default="The faro project", help="for the .deb, as 'Name <address>'"
    )
    arguments = parser.parse_args()
    archives.require_tools()
    project = Project.load()
    with tempfile.TemporaryDirectory(prefix="faro-package-") as folder:
        scratch = Path(folder)
        jar = contents.build_yarn_jar(scratch / "yarn")
        binary = arguments.binary or portable.build()
        files = contents.gather(project, binary, jar, scratch / "faro")
        glibc = portable.glibc_needed(binary)
        arguments.out.mkdir(parents=True, exist_ok=True)
        packages = [
            archives.deb(project, files, glibc, arguments.maintainer, scratch, arguments.out),
            archives.tarball(project, files, arguments.out),
        ]
    sums = (f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in packages)
    (arguments.out / "SHA256SUMS").write_text("".join(sums))
    print(*packages, f"They need glibc {glibc} or later.", sep="\n")


if __name__ == "__main__":
    run_command(main)
