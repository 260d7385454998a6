"""One cluster for all tests here, with faro installed as the manual says. They run in order."""

import pytest
from site_under_test import JOB_JAR, Site

from sparklab import SPARK_3, SPARK_4
from sparklab.kubernetes import Cluster
from sparklab.toolchain import HELPERS

RELEASES = {spark.version: spark for spark in (SPARK_3, SPARK_4)}


def pytest_addoption(parser):
    parser.addoption("--spark", choices=RELEASES, default=SPARK_4.version)


@pytest.fixture(scope="session")
def site(request, tmp_path_factory):
    spark, folder = RELEASES[request.config.getoption("spark")], tmp_path_factory.mktemp("cluster")
    job = spark.compile(*(HELPERS / name for name in ("common", "job", "pod")))
    with Cluster(folder, spark, {JOB_JAR: job}) as cluster:
        site = Site(cluster)
        try:
            site.follow("Install", "kubectl create namespace")
            site.follow("Install", "helm install")
            site.follow("The admin port", "kubectl get secret")
            yield site
        finally:
            site.save_logs()
