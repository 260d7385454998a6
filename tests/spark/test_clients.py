"""Each side against the other's implementation: Spark 2.3's client, and faro's against stock."""

import random
import subprocess

import pytest

from sparklab import SPARK_2, Faro, MapFiles, SparkClient, Stock, ToolError, faro_binary

SIZES = [1, 3000, 70_000, 1_500_000]


def write_maps(server):
    """Write three map outputs over two directories. Returns those, and the blocks by id."""
    files = MapFiles([server.local_dir / "blockmgr-a", server.local_dir / "blockmgr-b"])
    blocks = {}
    for map_id in range(3):
        parts = [random.Random(map_id + size).randbytes(size) for size in SIZES]
        files.write(0, map_id, parts)
        blocks |= {f"shuffle_0_{map_id}_{reducer}": part for reducer, part in enumerate(parts)}
    return files.dirs, blocks


def test_spark_2_registers_and_fetches(tmp_path):
    with Faro(tmp_path / "faro") as faro, SparkClient(SPARK_2, tmp_path) as client:
        dirs, blocks = write_maps(faro)
        client.register(faro, "1", dirs)
        with pytest.raises(ToolError, match="not registered"):
            client.fetch(faro, "2", list(blocks))
        for to_disk in (False, True):
            assert client.fetch(faro, "1", list(blocks), to_disk=to_disk) == list(blocks.values())
        fetched = 2 * sum(map(len, blocks.values()))
        assert faro.served_bytes(fetched) == fetched


@pytest.fixture(scope="module")
def stock_blocks(tmp_path_factory):
    with Stock(tmp_path_factory.mktemp("stock")) as stock:
        dirs, blocks = write_maps(stock)
        registered = run_faro("register", stock, *dirs)
        assert registered.returncode == 0, registered.stderr
        yield stock, blocks


def run_faro(command, server, *arguments):
    where = ["--server", server.address, "--app", "app", "--executor", "1"]
    return subprocess.run([faro_binary(), command, *where, *arguments], capture_output=True)


@pytest.mark.parametrize("flags", ["", "--stream", "--old-protocol", "--stream --old-protocol"])
def test_faro_fetches_from_stock(stock_blocks, flags):
    stock, blocks = stock_blocks
    order = random.Random(0).sample(list(blocks), len(blocks))
    fetched = run_faro("fetch", stock, *flags.split(), *order)
    assert fetched.returncode == 0, fetched.stderr
    assert fetched.stdout == b"".join(blocks[block] for block in order)


def test_faro_fetches_a_batch_from_stock(stock_blocks):
    stock, blocks = stock_blocks
    fetched = run_faro("fetch", stock, "shuffle_0_2_1_3")
    assert fetched.stdout == blocks["shuffle_0_2_1"] + blocks["shuffle_0_2_2"]


def test_faro_reports_a_refusal_by_stock(stock_blocks):
    fetched = run_faro("fetch", stock_blocks[0], "shuffle_0_99_0")
    assert fetched.returncode != 0
    assert b"shuffle_0_99_0" in fetched.stderr
    assert fetched.stderr.count(b"\n") == 1
