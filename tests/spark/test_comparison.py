"""`tools/compare.py` runs, at a size at which its times mean nothing."""

import json
import os
import subprocess
import sys

from sparklab import SPARK_4, faro_binary
from sparklab.cache import cache_dir
from sparklab.servers import REPOSITORY


def test_a_row_of_each_rig_runs_between_namespaces(tmp_path):
    # As this user, so that root leaves nothing in the cache.
    for helper in ("load", "stock"):
        SPARK_4.helper(helper)
    as_root = [] if os.geteuid() == 0 else ["sudo", "--preserve-env"]
    settings = [f"FARO_BIN={faro_binary()}", f"FARO_CACHE={cache_dir()}"]
    tool = [sys.executable, "-B", REPOSITORY / "tools" / "compare.py"]
    tiny = ["--scale=0.05", "--runs=1", "--seconds=0.1", "--warm=0.1"]
    rows = ["4k-12x8", "slow-16k", "volume-32k"]
    command = [*as_root, "env", *settings, *tool, *rows, *tiny, "--json", tmp_path / "table.json"]
    subprocess.run(command, check=True)

    record = json.loads((tmp_path / "table.json").read_text())
    assert "veth pair" in record["method"] and "CUBIC" in record["method"]
    runs = record["runs"]
    assert {row: list(runs[row]) for row in runs} == {row: ["stock", "faro"] for row in rows}
    assert runs["4k-12x8"]["faro"][0]["ring_loaded_percent"] > 0
    assert runs["slow-16k"]["faro"][0]["loaded_per_byte"] > 0.9
    cold = runs["volume-32k"]
    assert cold["faro"][0]["ahead_used_percent"] > 0
    assert cold["stock"][0]["read_per_byte"] > 0.9
