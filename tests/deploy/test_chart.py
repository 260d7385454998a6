"""The Helm chart, and whether faro accepts what it renders."""

import json
import urllib.request

import pytest
import yaml
from common import DEPLOY, attempt, output

from sparklab import Process, faro_binary

CHART = DEPLOY / "helm/faro"
FARO = ("DaemonSet", "faro")
LEAST = {"image": {"repository": "faro"}, "localDirs": ["/mnt/d1", "/mnt/disk 2"]}
MOST = LEAST | {
    "runAsUser": 1_000_680_000,
    "graceSeconds": 120,
    "tenants": ["red", "blue"],
    "admin": {"tokenSecret": "faro-admin"},
    "ioUring": {"enabled": True},
    "sweeper": {"enabled": True},
    "propertiesSecret": "faro",
    "sparkConf": {"spark.shuffle.service.index.cache.size": 200_000_000},
    "extraArgs": ["--threads=1"],
}


def render(values):
    return attempt("helm", "template", "faro", CHART, "--values=-", input=json.dumps(values))


def objects(values):
    done = render(values)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def pod(values):
    (faro,) = (o for o in objects(values) if (o["kind"], o["metadata"]["name"]) == FARO)
    return faro["spec"]["template"]["spec"]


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


def test_values_that_an_earlier_chart_left_behind_get_the_safe_defaults():
    # To Helm, null takes a default away, as --reuse-values does with those that are new.
    old = LEAST | {"leases": None, "nodeMarker": None, "tenants": None, "priorityClassName": ""}
    assert "--leases" in pod(old)["containers"][0]["args"]
    assert pod(old)["priorityClassName"] == "system-node-critical"
    assert [o["kind"] for o in objects(old)] == [o["kind"] for o in objects(LEAST)]


def test_tenants_must_authenticate_unless_the_values_say_otherwise():
    def settings(values):
        return [arg for arg in pod(values)["containers"][0]["args"] if "authenticate" in arg]

    shared = LEAST | {"tenants": ["red"]}
    assert settings(LEAST) == []
    assert settings(shared) == ["--conf=spark.authenticate=true"]
    off = shared | {"sparkConf": {"spark.authenticate": False}}
    assert settings(off) == ["--conf=spark.authenticate=false"]


def test_without_the_marker_nothing_has_rights_and_nothing_waits_for_its_label():
    rendered = objects(MOST | {"nodeMarker": {"enabled": False}})
    kinds = {"DaemonSet", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim"}
    assert {o["kind"] for o in rendered} == kinds
    assert "faro-ready" not in json.dumps(rendered)


def test_each_tenant_mounts_only_its_own_directories_at_the_nodes_paths():
    rendered = objects(MOST)
    volumes = (o["spec"] for o in rendered if o["kind"] == "PersistentVolume")
    on_node = {(v["claimRef"]["namespace"], v["claimRef"]["name"]): v["hostPath"] for v in volumes}
    templates = {
        o["metadata"]["namespace"]: o["data"] for o in rendered if o["kind"] == "ConfigMap"
    }
    for tenant in MOST["tenants"]:
        spec = yaml.safe_load(templates[tenant]["executor"])["spec"]
        dirs = [f"{root}/{tenant}" for root in MOST["localDirs"]]
        claims = [volume["persistentVolumeClaim"]["claimName"] for volume in spec["volumes"]]
        assert [on_node[tenant, claim]["path"] for claim in claims] == dirs
        assert [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]] == dirs
        assert set(dirs) < set(pod(MOST)["initContainers"][0]["args"])


@pytest.mark.parametrize("values", [LEAST, MOST])
def test_faro_starts_with_the_rendered_flags_and_answers_the_probes(values, tmp_path):
    faro = pod(values)["containers"][0]
    for mount in faro["volumeMounts"]:
        (tmp_path / mount["mountPath"][1:]).mkdir(parents=True)
    if "propertiesSecret" in values:
        (tmp_path / "etc/faro/properties/faro.conf").touch()
        (tmp_path / "etc/faro/admin/token").write_text("token")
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
        ({"tenants": ["../etc"]}, "tenants"),
        ({"tenants": ["faro-app-1"]}, "tenants"),
        ({"port": 7338}, "admin.port"),
        ({"gracePeriod": 60}, "gracePeriod"),
    ],
)
def test_a_wrong_value_is_named(change, named):
    done = render(LEAST | change)
    assert done.returncode != 0
    assert named in done.stderr
