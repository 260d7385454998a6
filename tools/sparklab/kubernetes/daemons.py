"""How the control plane and the nodes are set up."""

import json
import resource
import secrets
from collections.abc import Sequence
from pathlib import Path

from ..cache import run
from ..process import wait_until
from .images import PAUSE_IMAGE
from .machine import Machine

CONTROL_ADDRESS = "10.77.0.1"
API_SERVER = f"https://{CONTROL_ADDRESS}:6443"
PODS, SERVICES = "10.78.0.0/16", "10.79.0.0/24"
POLL_S = 0.5


def _write(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path


def write_credentials(kubeconfig: Path) -> None:
    """Makes a key and a token beside it. The one key serves TLS and signs service accounts."""
    folder, token = kubeconfig.parent, secrets.token_hex()
    names = f"subjectAltName=IP:{CONTROL_ADDRESS},IP:10.79.0.1,DNS:kubernetes.default.svc"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "7"]

    def certify(name: str, *options: str | Path) -> None:
        files = ["-keyout", f"{folder}/{name}.key", "-out", f"{folder}/{name}.crt"]
        run("make a certificate", [*request, "-subj", f"/CN={name}", *files, *options])

    certify("authority")
    signer = ["-CA", f"{folder}/authority.crt", "-CAkey", f"{folder}/authority.key"]
    certify("server", *signer, "-addext", "basicConstraints=CA:FALSE", "-addext", names)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": API_SERVER, "certificate-authority": f"{folder}/authority.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "admin", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "admin",
    }
    _write(kubeconfig, config)


def start_control_plane(control: Machine, kubeconfig: Path) -> None:
    keys = kubeconfig.parent
    control.start("etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync")
    control.start(
        "kube-apiserver",
        f"--advertise-address={CONTROL_ADDRESS}",
        "--authorization-mode=RBAC",
        "--etcd-servers=http://127.0.0.1:2379",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={keys}/server.key",
        f"--service-account-signing-key-file={keys}/server.key",
        f"--service-cluster-ip-range={SERVICES}",
        f"--tls-cert-file={keys}/server.crt",
        f"--tls-private-key-file={keys}/server.key",
        f"--token-auth-file={keys}/tokens.csv",
        # With this old an etcd, the cache breaks the watches of Spark's driver.
        "--watch-cache=false",
    )
    wait_until("the API", lambda: control.succeeds("kubectl", "get", "--raw=/readyz"), every=POLL_S)
    alone = (f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0")
    control.start("kube-scheduler", *alone)
    control.start(
        "kube-controller-manager",
        *alone,
        "--flex-volume-plugin-dir=/run/flex",
        # A node that shares a few busy cores with the whole cluster is slow, not dead.
        "--node-monitor-grace-period=10m",
        f"--root-ca-file={keys}/authority.crt",
        f"--service-account-private-key-file={keys}/server.key",
    )
    zone = f"kubernetes cluster.local in-addr.arpa {{\n kubeconfig {kubeconfig} admin\n }}"
    (control.folder / "Corefile").write_text(f".:53 {{\n bind {CONTROL_ADDRESS}\n {zone}\n}}\n")
    control.start("coredns", "-conf", control.folder / "Corefile")


def start_runtime(node: Machine, pod_range: str) -> None:
    addresses = {"type": "host-local", "subnet": pod_range}
    bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
    (node.folder / "cni").mkdir()
    _write(node.folder / "cni/pods.conflist", network)
    (node.folder / "containerd.toml").write_text(f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        disable_apparmor = true
        restrict_oom_score_adj = true # Lowering it takes a capability that root may lack.
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{node.folder}/cni" }}
    """)
    node.start("containerd", f"--config={node.folder}/containerd.toml").wait_for("booted")


def load_images(node: Machine, archives: Sequence[Path]) -> None:
    for archive in archives:
        node.run("ctr", "--namespace=k8s.io", "images", "import", archive)


def start_kubelet(node: Machine, kubeconfig: Path) -> None:
    (node.folder / "resolv.conf").write_text(f"nameserver {CONTROL_ADDRESS}\n")
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        # Only the cluster's own network reaches the kubelet.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [CONTROL_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": f"{node.folder}/resolv.conf",
        "failCgroupV1": False,
        "failSwapOn": False,
        # The disk is the host's, and an image that is collected cannot be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "oomScoreAdj": 0,
        "volumePluginDir": "/run/flex",
    }
    login = f"--kubeconfig={kubeconfig}"
    settings = _write(node.folder / "kubelet.json", config)
    node.start("kubelet", login, f"--config={settings}", f"--node-ip={node.address}")
    # Zero leaves the connection tracker's limits alone. They are the whole host's.
    untouched = ("max-per-core", "tcp-timeout-close-wait", "tcp-timeout-established")
    zeros = [f"--conntrack-{name}=0" for name in untouched]
    node.start("kube-proxy", login, f"--cluster-cidr={PODS}", "--oom-score-adj=0", *zeros)
