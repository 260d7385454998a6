"""The Helm chart, and whether faro accepts what it renders."""

import json
import urllib.request

import pytest
import yaml
from common import DEPLOY, attempt, output

from sparklab import Process, faro_binary

CHART = DEPLOY / "helm/faro"
LEAST = {"image": {"repository": "faro"}, "localDirs": ["/mnt/d1", "/mnt/disk 2"]}
MOST = LEAST | {
    "runAsUser": 1_000_680_000,
    "graceSeconds": 120,
    "ioUring": {"enabled": True},
    "sweeper": {"enabled": True},
    "propertiesSecret": "faro",
    "sparkConf": {"spark.shuffle.service.index.cache.size": 200_000_000},
    "extraArgs": ["--threads=1"],
}


def render(values):
    return attempt("helm", "template", "faro", CHART, "--values=-", input=json.dumps(values))


def pod(values):
    done = render(values)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [LEAST, MOST])
def test_helm_finds_no_fault(values):
    output("helm", "lint", "--strict", CHART, "--values=-", input=json.dumps(values))


def test_the_chart_is_for_this_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert output(faro_binary(), "--version") == f"faro {chart['appVersion']}\n"


def test_the_pod_shares_the_nodes_address_and_paths_and_outlasts_the_drain():
    spec = pod(MOST)
    faro = spec["containers"][0]
    on_node = {v["name"]: v["hostPath"]["path"] for v in spec["volumes"] if "hostPath" in v}
    mounts = {mount["mountPath"]: on_node.get(mount["name"]) for mount in faro["volumeMounts"]}
    assert spec["hostNetwork"]
    assert all(mounts[path] == path for path in [*MOST["localDirs"], "/var/lib/faro"])
    assert "--grace=120s" in faro["args"]
    assert spec["terminationGracePeriodSeconds"] > 120
    preparation = spec["initContainers"][0]["command"][-1]
    assert "1000680000:185" in preparation
    assert f"/{faro['securityContext']['seccompProfile']['localhostProfile']}\n" in preparation


@pytest.mark.parametrize("values", [LEAST, MOST])
def test_faro_starts_with_the_rendered_flags_and_answers_the_probes(values, tmp_path):
    faro = pod(values)["containers"][0]
    for mount in faro["volumeMounts"]:
        (tmp_path / mount["mountPath"][1:]).mkdir(parents=True)
    if "propertiesSecret" in values:
        (tmp_path / "etc/faro/properties/faro.conf").touch()
    on_free_ports = {"--port=7337": "--port=0", "--admin=0.0.0.0:7338": "--admin=127.0.0.1:0"}
    assert on_free_ports.keys() <= set(faro["args"])
    args = [on_free_ports.get(arg, arg).replace("=/", f"={tmp_path}/") for arg in faro["args"]]
    with Process([faro_binary(), *args, "--bind=127.0.0.1"], tmp_path / "faro.log") as process:
        admin = process.wait_for(r"listening.*admin=(\S+)\s")[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            with direct.open(f"http://{admin}{faro[probe]['httpGet']['path']}") as reply:
                assert reply.status == 200


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"image": {"repository": ""}}, "image.repository"),
        ({"localDirs": []}, "localDirs"),
        ({"localDirs": ["mnt/d1"]}, "localDirs"),
        ({"localDirs": ["/mnt/d1,/mnt/d2"]}, "localDirs"),
        ({"port": 7338}, "admin.port"),
        ({"gracePeriod": 60}, "gracePeriod"),
    ],
)
def test_a_wrong_value_is_named(change, named):
    done = render(LEAST | change)
    assert done.returncode != 0
    assert named in done.stderr
