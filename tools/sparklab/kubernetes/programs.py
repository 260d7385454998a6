"""Kubernetes and a container runtime, fetched into the cache. Nothing is installed on the host."""

import shutil
from pathlib import Path

from ..cache import ToolError, cached, run

# The last Kubernetes that takes cgroup v1 and Debian 12's containerd without being told to.
KUBERNETES = "1.34.3"

_FROM_CONDA = (
    f"kubernetes-server={KUBERNETES}",
    f"kubernetes-client={KUBERNETES}",
    "kubernetes-helm=4.2.0",
    "etcd=3.4.16",
    "coredns=1.8.4",
)
_FROM_DEBIAN = (
    "buildah",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iptables",
    "mmdebstrap",
    "runc",
)


def kubernetes_bin() -> Path:
    """The folder of the servers, kubectl and helm."""

    def fetch(folder: Path) -> None:
        conda = shutil.which("micromamba") or shutil.which("conda")
        if conda is None:
            raise ToolError("fetching Kubernetes needs micromamba or conda")
        create = [conda, "create", "-qy", "--override-channels", "-c", "conda-forge"]
        run("fetch Kubernetes", [*create, "-p", folder / "env", *_FROM_CONDA])

    return cached(f"kubernetes-{KUBERNETES}", fetch) / "env/bin"


def runtime_usr() -> Path:
    """A tree to lay over /usr, with containerd and whatever it needs that the host lacks."""

    def fetch(folder: Path) -> None:
        debs, tree = folder / "debs", folder / "tree"
        (debs / "partial").mkdir(parents=True)
        run("list Debian's packages", ["apt-get", "update", "-q"])
        download = ["--download-only", "--reinstall", "--no-install-recommends"]
        places = ["-o", f"Dir::Cache::archives={debs}", "-o", "Debug::NoLocking=true"]
        run("fetch containerd", ["apt-get", "install", "-qy", *download, *places, *_FROM_DEBIAN])
        for name in ("bin", "lib", "sbin"):
            (tree / "usr" / name).mkdir(parents=True)
            (tree / name).symlink_to(f"usr/{name}")
        unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1"'
        for deb in debs.glob("*.deb"):
            run(f"unpack {deb.name}", ["bash", "-o", "pipefail", "-c", unpack, deb, tree])
        shutil.rmtree(debs)
        # The package leaves these to update-alternatives.
        for table in ("iptables", "ip6tables"):
            for action in ("", "-save", "-restore"):
                (tree / f"usr/sbin/{table}{action}").symlink_to("xtables-nft-multi")

    return cached("container-runtime", fetch) / "tree/usr"
