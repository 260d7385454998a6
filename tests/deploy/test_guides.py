"""The guides' commands, word for word, on a throwaway copy of this host with the .deb installed."""

import os
import re
import sys
from pathlib import Path

import pytest
from common import DEPLOY, attempt

from sparklab import manual
from sparklab.servers import REPOSITORY

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can install the package")

STANDALONE = "1. Start faro on every worker"
YARN = "Start beside Spark's own service"

# Whatever the commands write, start or listen on goes with their namespaces.
HOST = """
mount -t tmpfs none layers
for dir in etc usr var; do
    mkdir layers/$dir layers/$dir.work
    mount -t overlay none -o lowerdir=/$dir,upperdir=layers/$dir,workdir=layers/$dir.work /$dir
done
mount -t tmpfs none /run
mount -t tmpfs none /mnt
ip link set lo up
trap 'cat /run/faro.log' EXIT
systemctl() { "$PYTHON" "$SYSTEMCTL" "$@"; }
get() { "$PYTHON" -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())' "$1"; }
await_faro() { timeout 60 sh -c 'until faro status "$@"; do sleep 0.1; done' sh "$@"; }
dpkg --install "$DEB"
test "$(stat -c '%U %a' /var/lib/faro)" = 'faro 711'
for user in spark yarn; do useradd --system --no-create-home $user; done
install -d -o spark /mnt/d1 /mnt/d2
"""


@pytest.fixture
def follow(dist, tmp_path):
    """Runs commands on a fresh host, and then scrapes the target that `metrics.md` gives."""

    def run(*commands, then=""):
        port = re.search(r'"worker-1:(\d+)"', (REPOSITORY / "docs/metrics.md").read_text())[1]
        scrape = f"get http://127.0.0.1:{port}/metrics | grep -q faro_executors"
        (tmp_path / "layers").mkdir()
        done = attempt(
            *("unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"),
            *("sh", "-exc", "\n".join([HOST, *commands, scrape, then])),
            cwd=tmp_path,
            env={
                "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
                "PYTHON": sys.executable,
                "SYSTEMCTL": Path(__file__).with_name("systemctl.py"),
                "DEB": next(dist.glob("*.deb")),
            },
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert re.search(r"Listening +\S+:7447,", done.stdout), done.stdout
        return done.stdout

    return run


def in_background(user, commands):
    return f"runuser -u {user} -- sh -ec '{commands}' >/run/faro.log 2>&1 &"


@needs_root
def test_the_standalone_guide_under_systemd_and_the_way_back(follow):
    way_back = manual.block("standalone", "The way back", "systemctl")
    gone = "timeout 60 flock /var/lib/faro true"
    said = follow(manual.block("standalone", STANDALONE, "systemctl"), then=way_back + gone)
    assert " as spark" in said and "/mnt/d2" in said and "The node can go" in said


@needs_root
def test_the_standalone_guide_without_systemd(follow):
    commands = manual.block("standalone", STANDALONE, "faro serve")
    status = (
        "runuser -u spark -- timeout 60 sh -c 'until faro status --port 7447; do sleep .1; done'"
    )
    assert " as spark" in follow(in_background("spark", commands), status)


@needs_root
def test_the_yarn_guide_under_systemd_and_its_health_check(follow):
    health = manual.block("yarn", "Health check", "faro-yarn-health")
    is_silent = f'test -z "$(runuser -u yarn -- {health})"'
    jar = next(v for k, v in manual.site("yarn", YARN).items() if k.endswith(".classpath"))
    said = follow(manual.block("yarn", YARN, "systemctl"), is_silent, f"test -f {jar}")
    assert " as yarn" in said and "ignoring" not in said


@needs_root
def test_the_yarn_guide_without_systemd(follow):
    create = manual.block("yarn", YARN, "systemctl").splitlines()[0]
    serve = in_background("yarn", manual.block("yarn", YARN, "faro serve"))
    assert " as yarn" in follow(create, serve, "await_faro --port 7447")


def test_the_unit_makes_no_directory_read_only_or_private():
    hiding = "ProtectSystem|ProtectHome|PrivateTmp|DynamicUser|ReadOnlyPaths|InaccessiblePaths"
    assert not re.search(f"^({hiding})=", (DEPLOY / "systemd/faro.service").read_text(), re.M)
