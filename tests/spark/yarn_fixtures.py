"""One YARN cluster for the whole run, started by the first test that asks for it."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from yarn_cluster import (
    FARO_NAME,
    FARO_SERVICE,
    STOCK_SERVICE,
    NodeManager,
    ResourceManager,
    faro_settings,
    free_port,
)

from sparklab import Faro, manual
from sparklab.servers import faro_binary

SECURE = {
    "spark.authenticate": "true",
    "spark.network.crypto.enabled": "true",
    "spark.network.crypto.cipher": "AES/GCM/NoPadding",
    "spark.network.crypto.saslFallback": "false",
}
MERGING = manual.conf("push", "Turn it on", "faro serve")
NOBODY = 65534


@dataclass(frozen=True)
class Cluster:
    """A NodeManager with three services. A test leaves them running, and stops its applications."""

    node: NodeManager
    secure: Faro
    """In stock's place, as `spark_shuffle`, with the settings in `SECURE`. It does not merge."""
    plain: Faro
    """As `faro_shuffle`, without authentication, and merging what is pushed."""
    stock: SimpleNamespace
    """Spark's own service, as `stock`."""


def yarn_faro(folder, conf=None, **options):
    # Without expiry, only word from the NodeManager can make faro forget an executor.
    flags = ["--yarn", "--expiry-interval", "1h"]
    return Faro(folder, conf, flags=flags, port=free_port(), **options)


def _faro_as_another_user(folder, conf=None):
    """As on a real node, faro shares only a group with the NodeManager. That takes root."""
    if os.geteuid() != 0:
        return yarn_faro(folder, conf)
    (folder / "state").mkdir(parents=True)
    os.chown(folder / "state", NOBODY, NOBODY)
    # The checkout may lie where that user cannot go.
    binary = folder.parent / "faro"
    if not binary.exists():
        shutil.copy(faro_binary(), binary)
    prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", f"--groups={os.getegid()}"]
    return yarn_faro(folder, conf, binary=binary, prefix=prefix)


@contextmanager
def _open_folder(keep_in):
    """pytest's own folders are closed to other users, so this one moves there only afterwards."""
    folder = Path(tempfile.mkdtemp(prefix="faro-yarn-")).resolve()
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.move(folder, keep_in)


@pytest.fixture(scope="session")
def resource_manager(tmp_path_factory):
    with ResourceManager(tmp_path_factory.mktemp("resource-manager")) as manager:
        yield manager


@pytest.fixture(scope="session")
def yarn(resource_manager, tmp_path_factory):
    with (
        _open_folder(tmp_path_factory.mktemp("yarn")) as folder,
        _faro_as_another_user(folder / "secure", SECURE) as secure,
        _faro_as_another_user(folder / "plain", MERGING) as plain,
    ):
        stock = SimpleNamespace(port=free_port(), local_dir=folder / "stock")
        open_to_all = {"spark.authenticate": "false"}
        services = {
            "spark_shuffle": (FARO_SERVICE, MERGING),
            FARO_NAME: (FARO_SERVICE, {**open_to_all, **MERGING, **faro_settings(plain)}),
            "stock": (STOCK_SERVICE, {**open_to_all, "spark.shuffle.service.port": stock.port}),
        }
        site = {**SECURE, **faro_settings(secure)}
        with NodeManager(folder / "node", resource_manager, services, site) as node:
            node.await_registration()
            yield Cluster(node, secure, plain, stock)
