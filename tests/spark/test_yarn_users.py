"""A job as another user than faro, with the permissions of YARN's LinuxContainerExecutor.

Hadoop's setuid program is in no package that the tests can fetch. A wrapper around the executor's
JVM does to the application's directories and to the process what that program does.
"""

import json
import os
import pwd
import shutil
import stat
import subprocess

import pytest
from yarn_fixtures import NOBODY

from sparklab import SPARK_4, wait_until
from sparklab.push import PUSHING

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a job as another user")

# Hadoop wants a user with a name, and every Linux has this one.
JOB_USER = pwd.getpwnam("daemon").pw_uid
SHUFFLE = {"maps": 4, "reducers": 3, "block_bytes": 20_000}
JAVA = """\
#!/bin/bash
set -e
IFS=, read -ra app_dirs <<<"$LOCAL_DIRS"
for dir in "${{app_dirs[@]}}"; do
    owned=("$dir/../.." "$dir/.." "$dir")
    chown {user}:{group} "${{owned[@]}}"
    chmod 2750 "${{owned[@]}}"
    chown -R {user}:{group} "$dir/$CONTAINER_ID"
done
umask 027
exec setpriv --reuid={user} --regid={user} --clear-groups {java} "$@"
"""


@pytest.fixture(scope="module")
def container_settings(yarn):
    """Puts Spark where the job's user can read it, and the wrapper in the place of Java."""
    folder = yarn.node.folder.parent / "job"
    java = folder / "bin/java"
    java.parent.mkdir(parents=True)
    real = SPARK_4.java_home / "bin/java"
    java.write_text(JAVA.format(user=JOB_USER, group=os.getegid(), java=real))
    java.chmod(0o755)
    same_disk = folder.stat().st_dev == SPARK_4.home.stat().st_dev
    copy = os.link if same_disk else shutil.copy
    shutil.copytree(SPARK_4.home / "jars", folder / "jars", copy_function=copy)
    yield {
        "spark.executorEnv.JAVA_HOME": str(folder),
        "spark.yarn.jars": f"local:{folder}/jars/*",
        "spark.executor.extraClassPath": shutil.copy(SPARK_4.helper("job"), folder),
        "spark.shuffle.service.removeShuffle": "true",
    }
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def submitted_by_alice(monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "alice")


def files(node, pattern):
    return [file for disk in node.local_dirs for file in disk.glob(f"*/alice/*/*/{pattern}")]


def owner_and_mode(path):
    found = path.stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


def doctors_verdicts(node, faro):
    doctor = [faro.binary, "doctor", "--json", "--state-dir", faro.state_dir]
    as_faro = {"user": NOBODY, "group": NOBODY, "extra_groups": [os.getegid()]}
    checks = json.loads(subprocess.run(doctor, capture_output=True, **as_faro).stdout)["checks"]
    return [check["verdict"] for check in checks if str(node.folder) in check["found"]]


def test_faro_serves_and_removes_the_files_of_another_user(yarn, container_settings, tmp_path):
    node, faro = yarn.node, yarn.plain
    with node.application(tmp_path, faro, conf=container_settings) as app:
        written = app.write("s", **SHUFFLE).shuffle_bytes_written
        app.await_executors(0)
        managers = {owner_and_mode(dir) for dir in files(node, "blockmgr-*")}
        assert managers == {(JOB_USER, os.getegid(), 0o2750)}
        assert {file.stat().st_uid for file in files(node, "blockmgr-*/*/*.data")} == {JOB_USER}

        served = faro.metrics().served_bytes() + written
        tally = app.read("s")
        assert tally.clean and tally.remote_bytes == written, tally
        assert faro.served_bytes(served) == served
        assert doctors_verdicts(node, faro) == ["ok", "ok"]

        app.run("remove", name="s")
        wait_until("the files to go", lambda: not files(node, "blockmgr-*/*/*.data"), 60)
        app.stop()


@pytest.mark.matrix
def test_another_user_reads_the_files_that_faro_merged(yarn, container_settings, tmp_path):
    """With push on, Spark reads all that lies on its own host straight from the disk."""
    node, faro = yarn.node, yarn.plain
    conf = {**PUSHING, **container_settings, "spark.dynamicAllocation.minExecutors": "1"}
    with node.application(tmp_path, faro, conf=conf) as app:
        app.await_executors(1)
        app.write("s", **SHUFFLE)
        tally = app.read("s")
        assert tally.clean and (tally.local_merged_chunks, tally.merged_fallbacks) == (3, 0), tally
        assert {file.stat().st_uid for file in files(node, "merge_manager*/*/*.data")} == {NOBODY}
        assert doctors_verdicts(node, faro) == ["ok", "ok"]
        app.stop()
