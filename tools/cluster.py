#!/usr/bin/env python3
"""Start a Kubernetes of two nodes on this machine, run a command beside it, and remove it again.

The command finds kubectl, helm and spark-submit. The nodes have the images
registry.example/faro:0.2.0, built from this checkout, and registry.example/spark:VERSION.

Needs root, Debian 12 with cgroup v1, micromamba or conda, Rust, and Maven with a JDK. It changes
none of the host's sysctls, packages or firewall rules. Downloads are kept in ~/.cache/faro, or in
FARO_CACHE.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from sparklab import SPARK_3, SPARK_4
from sparklab.command import run_command
from sparklab.kubernetes import API_SERVER, Cluster


def main() -> None:
    releases = {spark.version: spark for spark in (SPARK_4, SPARK_3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spark", choices=releases, default=SPARK_4.version)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="default: a shell")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="faro-cluster-") as folder,
        Cluster(Path(folder), releases[arguments.spark]) as cluster,
    ):
        print(f"The cluster is at {API_SERVER}, and its logs are in {folder}", file=sys.stderr)
        words = ("env", f"--chdir={Path.cwd()}", *(arguments.command or ["bash"]))
        status = subprocess.run(cluster.control.command(*words)).returncode
    sys.exit(status)


if __name__ == "__main__":
    run_command(main)
