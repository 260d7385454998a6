"""faro's reading of settings, against the keys in Spark's own jars."""

import json
import re
import subprocess
import zipfile

from sparklab import SPARK_4, faro_binary
from sparklab.servers import REPOSITORY


def sparks_keys():
    """The string constants that look like keys, in the classes that define settings."""
    for jar in (SPARK_4.home / "jars").glob("spark-*.jar"):
        with zipfile.ZipFile(jar) as classes:
            for name in filter(re.compile(r"[cC]onf|SSL|Security").search, classes.namelist()):
                constants = re.findall(rb"(?s)\x01\x00(.)(spark\.[\w.]+)", classes.read(name))
                yield from (text[: length[0]].decode() for length, text in constants)


def test_no_key_of_sparks_is_taken_for_a_slip(tmp_path):
    keys = {key for key in sparks_keys() if not key.endswith(".")}
    assert len(keys) > 1000
    # An empty value would be wrong for the keys that faro does use.
    listed, _ = (REPOSITORY / "src/conf/keys.rs").read_text().split("const LOOKALIKES")
    used = re.findall(r'"(spark\.[\w.]+)"', listed)
    file = tmp_path / "spark-defaults.conf"
    file.write_text("\n".join([*keys - set(used), "spark.local.dirs"]))
    doctor = [faro_binary(), "doctor", "--json", "--bind=127.0.0.1", "--port=0"]
    said = subprocess.run([*doctor, "--properties-file", file], capture_output=True).stdout
    found = [check["found"] for check in json.loads(said)["checks"] if check["name"] == "settings"]
    assert [text.split('"')[1] for text in found] == ["spark.local.dirs"], found
