"""The cluster as a whole. No network interface leads from it to the host."""

import contextlib
import json
import os
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from ..cache import ToolError, run
from ..process import wait_until
from ..servers import REPOSITORY, faro_binary
from ..toolchain import Spark, plugin_jar
from . import cgroups, daemons, images
from .daemons import CONTROL_ADDRESS, POLL_S, SERVICES
from .machine import Machine
from .programs import kubernetes_bin

LOCAL_DIRS = ("/mnt/d1", "/mnt/d2")
"""On each node. They belong to root, as disks do that have just been mounted."""

_ADDRESSES = {"control": CONTROL_ADDRESS, "node1": "10.77.0.11", "node2": "10.77.0.12"}
_POD_RANGES = {"node1": "10.78.1.0/24", "node2": "10.78.2.0/24"}


def _build_marker() -> Path:
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")) / "node-marker"
    manifest = f"--manifest-path={REPOSITORY}/integrations/node-marker/Cargo.toml"
    run("build the node marker", ["cargo", "build", "--locked", manifest, f"--target-dir={target}"])
    return target / "debug/faro-node-marker"


class Cluster:
    """Runs for the length of a `with` block, and leaves only its logs in `folder`.

    The nodes have faro's image, and one of `spark` with faro's plug-in and `files` in it.
    """

    def __init__(self, folder: Path, spark: Spark, files: Mapping[str, Path] | None = None) -> None:
        if os.geteuid() != 0:
            raise ToolError("only root can start the cluster")
        self.folder, self.spark, self._files = folder.resolve(), spark, files or {}
        self._kubeconfig = self.folder / "credentials/kubeconfig"

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            for private in (self._kubeconfig.parent, self.folder / "images"):
                private.mkdir(mode=0o700, parents=True)
                stack.callback(shutil.rmtree, private)
            archives = self._build_images()
            self._boot(stack)
            self._wire()
            self._start(archives)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def kubectl(self, *words: str, stdin: str = "") -> str:
        return self.control.run("kubectl", *words, stdin=stdin)

    def get(self, *words: str) -> list[dict[str, Any]]:
        """The objects that `kubectl get` lists."""
        return list(json.loads(self.kubectl("get", "--output=json", *words))["items"])

    def _build_images(self) -> list[Path]:
        """From a cold cache the downloads and the compilers run side by side."""
        out = self.folder / "images"
        with ThreadPoolExecutor(8) as pool:
            faro, marker = pool.submit(faro_binary), pool.submit(_build_marker)
            jar = pool.submit(plugin_jar)
            fetched = [pool.submit(kubernetes_bin), pool.submit(images.spark_layer, self.spark)]
            pause = images.build_pause(out / "pause.tar")
            files = {"/opt/spark/jars/faro-spark.jar": jar.result(), **self._files}
            spark = images.build_spark(out / "spark.tar", self.spark, files)
            stages = {
                "build": {"/src/target/release/faro": faro.result()},
                "node-marker": {"/src/target/release/faro-node-marker": marker.result()},
                "plugin": {"/src/target/faro-spark.jar": jar.result()},
            }
            for future in fetched:
                future.result()
        return [pause, spark, images.build_faro(out / "faro.tar", stages)]

    def _boot(self, stack: contextlib.ExitStack) -> None:
        tops = stack.enter_context(cgroups.created(list(_ADDRESSES)))
        env = {
            "PATH": f"{kubernetes_bin()}:{self.spark.home}/bin:/usr/sbin:/usr/bin",
            "HOME": "/var/lib",
            "JAVA_HOME": str(self.spark.java_home),
            "KUBECONFIG": str(self._kubeconfig),
            "SPARK_HOME": str(self.spark.home),
            "SPARK_SCALA_VERSION": self.spark.scala,
        }
        hosts = {"localhost": "127.0.0.1", **_ADDRESSES}
        machines = []
        for name, address in _ADDRESSES.items():
            home = self.folder / name
            home.mkdir()
            (home / "hosts").write_text("".join(f"{ip} {host}\n" for host, ip in hosts.items()))
            machines.append(stack.enter_context(Machine(name, address, home, tops, env)))
        self.control, *self.nodes = machines

    def _wire(self) -> None:
        """One bridge, on the control plane's machine, joins all three."""

        def ip(machine: Machine, *commands: str) -> None:
            machine.run("ip", "-batch", "-", stdin="".join(f"{line}\n" for line in commands))

        ip(self.control, "link add eth0 type bridge")
        for node in self.nodes:
            # From out here, since only this process namespace knows both ends.
            ends = [node.name, "netns", str(self.control.pid), "type", "veth", "peer", "eth0"]
            run("join a node", ["ip", "link", "add", *ends, "netns", str(node.pid)])
            ip(self.control, f"link set {node.name} master eth0 up")
            node.run("tee", "/proc/sys/net/ipv4/ip_forward", stdin="1")
        for machine in (self.control, *self.nodes):
            others = [node for node in self.nodes if node is not machine]
            ip(
                machine,
                f"address add {machine.address}/24 dev eth0",
                "link set eth0 up",
                f"route add {SERVICES} dev eth0",
                *(f"route add {_POD_RANGES[node.name]} via {node.address}" for node in others),
            )

    def _start(self, archives: list[Path]) -> None:
        daemons.write_credentials(self._kubeconfig)
        for node in self.nodes:
            node.run("mkdir", *LOCAL_DIRS)
            daemons.start_runtime(node, _POD_RANGES[node.name])
        with ThreadPoolExecutor() as pool:
            loaded = pool.map(lambda node: daemons.load_images(node, archives), self.nodes)
            daemons.start_control_plane(self.control, self._kubeconfig)
            list(loaded)
        for node in self.nodes:
            daemons.start_kubelet(node, self._kubeconfig)
        ready = ("kubectl", "wait", "--for=condition=Ready", *(f"node/{n}" for n in _POD_RANGES))
        wait_until("the nodes", lambda: self.control.succeeds(*ready), every=POLL_S)
        self.kubectl("wait", "--for=create", "--timeout=5m", "serviceaccount/default")
