"""Authentication and encryption, judged by Spark's own client and service."""

import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparklab import (
    SPARK_2,
    SPARK_3,
    SPARK_4,
    Application,
    Faro,
    MapFiles,
    SparkClient,
    Stock,
    ToolError,
    faro_binary,
    plugin_jar,
    wait_until,
)
from sparklab.servers import REPOSITORY

# As long as the secrets that Spark generates, whose SASL password has a line break.
SASL = {"spark.authenticate": "true", "spark.authenticate.secret": "0123456789abcdef" * 4}
BLOCKS = [random.Random(size).randbytes(size) for size in (1, 32752, 300_000)]
NAMES = [f"shuffle_0_0_{reduce}" for reduce in range(len(BLOCKS))]


def aes(mode, version):
    return {
        **SASL,
        "spark.network.crypto.enabled": "true",
        "spark.network.crypto.cipher": f"AES/{mode}/NoPadding",
        "spark.network.crypto.authEngineVersion": str(version),
    }


def stores(key_store, trust_store):
    conf = {**SASL, "spark.ssl.rpc.enabled": "true"}
    for kind, name in (("keyStore", key_store), ("trustStore", trust_store)):
        conf[f"spark.ssl.rpc.{kind}"] = str(REPOSITORY / "tests/fixtures/key-stores" / name)
        conf[f"spark.ssl.rpc.{kind}Password"] = "password"
    return conf


JKS = {**stores("rsa.jks", "trust.jks"), "spark.ssl.rpc.keyPassword": "clé 鍵 key"}
PKCS12 = stores("ec.p12", "trust.p12")


def write_blocks(server):
    files = MapFiles([server.local_dir / "blockmgr"])
    files.write(0, 0, BLOCKS)
    return files.dirs


def assert_serves(client, server):
    client.register(server, "1", write_blocks(server))
    assert client.fetch(server, "1", NAMES) == BLOCKS
    assert client.fetch(server, "1", NAMES, to_disk=True) == BLOCKS


def run_job(folder, spark, conf):
    """Read a shuffle whose executor is gone, then again through takeovers, with no retry."""
    conf = {**conf, "spark.shuffle.readHostLocalDisk": "false"}
    with (
        Faro(folder / "faro", conf) as faro,
        Application(spark, folder / "app", faro, conf) as app,
    ):
        written = app.write("x", maps=4, reducers=8, block_bytes=100_000).shuffle_bytes_written
        app.kill_executors()

        def read_through_a_fresh_faro():
            read = app.read("x")
            assert read.clean, read
            assert faro.served_bytes(written) == read.remote_bytes == written > 0
            assert faro.metrics().sum("faro_errors_total") == 0

        read_through_a_fresh_faro()
        app.send("read", name="x")
        wait_until("the read to begin", lambda: faro.metrics().served_bytes() > written)
        read = faro.take_over_during(app.tally)
        assert read.clean and read.remote_bytes == written, read
        faro.take_over()
        read_through_a_fresh_faro()
        assert app.retries() == 0


@pytest.mark.matrix
def test_job_with_sasl(tmp_path):
    run_job(tmp_path, SPARK_4, SASL)


@pytest.mark.matrix
def test_job_with_ctr(tmp_path):
    run_job(tmp_path, SPARK_3, aes("CTR", 1))


@pytest.mark.matrix
def test_job_with_gcm(tmp_path):
    run_job(tmp_path, SPARK_4, aes("GCM", 2))


def test_job_with_tls(tmp_path):
    run_job(tmp_path, SPARK_4, PKCS12)


@pytest.mark.parametrize(
    "conf",
    [
        pytest.param(aes("CTR", 2), marks=pytest.mark.matrix, id="ctr"),
        pytest.param(aes("GCM", 2), marks=pytest.mark.matrix, id="gcm"),
        pytest.param(
            {**PKCS12, "spark.ssl.rpc.protocol": "TLSv1.2"}, marks=pytest.mark.matrix, id="tls-1.2"
        ),
        pytest.param({**PKCS12, "spark.ssl.rpc.protocol": "TLSv1.3"}, id="tls-1.3"),
    ],
)
def test_takeovers_cut_no_request_of_sparks_client(tmp_path, conf):
    # Under TLS 1.3, Java then asks for new keys after each MiB.
    security = tmp_path / "java.security"
    security.write_text("jdk.tls.keyLimits=AES/GCM/NoPadding KeyUpdate 2^20\n")
    strict = {**conf, "spark.shuffle.io.maxRetries": "0", "java.security.properties": security}
    is_over = threading.Event()
    with (
        Faro(tmp_path / "faro", conf) as faro,
        SparkClient(SPARK_4, tmp_path, strict) as client,
        ThreadPoolExecutor() as pool,
    ):
        assert_serves(client, faro)

        def ask():
            rounds = 0
            while not is_over.is_set() or rounds < 10:
                assert client.fetch(faro, "1", NAMES) == BLOCKS
                assert list(client.call("local_dirs", port=faro.port, executors=["1"])) == ["1"]
                rounds += 1

        asking = pool.submit(ask)
        try:
            for _ in range(8):
                faro.take_over()
        finally:
            is_over.set()
        asking.result()
        # The client is idle now, so this is the connection that it had.
        faro.take_over()
        assert faro.metrics().sum("faro_connections") == 1


@pytest.mark.parametrize(
    ("spark", "conf"),
    [(SPARK_2, SASL), (SPARK_3, aes("GCM", 1)), (SPARK_4, aes("CTR", 2))],
    ids=["2-sasl", "3-gcm-1", "4-ctr-2"],
)
def test_sparks_client(tmp_path, spark, conf):
    with Faro(tmp_path / "faro", conf) as faro, SparkClient(spark, tmp_path, conf) as client:
        assert_serves(client, faro)


def test_sparks_client_with_a_jks_file_and_a_secret_with_spaces(tmp_path, monkeypatch):
    # Java decodes its command line by the locale.
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    conf = {**JKS, "spark.authenticate.secret": " made-up\u00a0\n"}
    with Faro(tmp_path / "faro", conf) as faro, SparkClient(SPARK_4, tmp_path, conf) as client:
        assert_serves(client, faro)


def test_spark_2_with_encryption_connects_only_where_sasl_is_allowed(tmp_path):
    conf = aes("CTR", 1)
    allowing = {**conf, "spark.network.crypto.saslFallback": "true"}
    with SparkClient(SPARK_2, tmp_path, conf) as client:
        with Faro(tmp_path / "strict", conf) as faro:
            with pytest.raises(ToolError, match=r"saslFallback=true"):
                assert_serves(client, faro)
            faro.process.wait_for("CVE-2021-38296")
        with Faro(tmp_path / "allowing", allowing) as faro:
            assert_serves(client, faro)
            faro.process.wait_for("connected without encryption")


@pytest.mark.parametrize("mode", ["SASL", "CTR-1", "CTR-2", "GCM-1", "GCM-2", "TLS"])
def test_faros_client_against_stock(tmp_path, mode):
    conf = {"SASL": SASL, "TLS": PKCS12}.get(mode) or aes(*mode.split("-"))
    with Stock(tmp_path / "stock", conf) as stock:

        def faro(*words, changes=None):
            flags = [f"--conf={key}={value}" for key, value in {**conf, **(changes or {})}.items()]
            target = ["--server", stock.address, "--app", "app", "--executor", "1"]
            return subprocess.run([faro_binary(), *words, *target, *flags], capture_output=True)

        assert faro("register", *write_blocks(stock)).returncode == 0
        fetched = faro("fetch", *NAMES)
        assert fetched.stdout == b"".join(BLOCKS)
        assert b"without encryption" not in fetched.stderr

        refused = faro("fetch", *NAMES, changes={"spark.authenticate.secret": "wrong"})
        assert (refused.returncode, refused.stdout) == (1, b"")
        assert b"refused to authenticate" in refused.stderr

        if mode == "SASL":
            fell_back = faro("fetch", *NAMES, changes=aes("GCM", 2))
            assert fell_back.stdout == b"".join(BLOCKS)
            assert b"without encryption" in fell_back.stderr


@pytest.mark.matrix
def test_the_plugin_claims_and_ends_its_lease_over_tls(tmp_path):
    pem = str(tmp_path / "all.pem")
    export = ["openssl", "pkcs12", "-nodes", "-passin", "pass:password", "-out", pem]
    subprocess.run([*export, "-in", PKCS12["spark.ssl.rpc.keyStore"]], check=True)
    no_secret = {"spark.authenticate": "true", "spark.ssl.rpc.enabled": "true"}
    no_secret |= {"spark.ssl.rpc.certChain": pem, "spark.ssl.rpc.privateKey": pem}
    conf = {**PKCS12, "spark.plugins": "faro.spark.FaroPlugin"}
    with (
        Faro(tmp_path / "faro", no_secret, flags=["--leases"]) as faro,
        Application(SPARK_4, tmp_path, faro, conf, class_path=[plugin_jar()]) as app,
    ):
        app.write("a", maps=1, reducers=1, block_bytes=100)
        app.stop()
        faro.process.wait_for("its driver has said that it is over")
