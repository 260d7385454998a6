"""The cluster's images, as archives for containerd. No registry is asked for anything."""

import hashlib
import io
import json
import os
import platform
import shutil
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..cache import cached, run
from ..servers import REPOSITORY
from ..toolchain import Spark
from .programs import runtime_usr

PAUSE_IMAGE = "registry.example/pause:1"
FARO_IMAGE = "registry.example/faro:0.2.0"

_HERE = Path(__file__).parent
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def spark_image(spark: Spark) -> str:
    return f"registry.example/spark:{spark}"


def debian_layer() -> Path:
    """A minimal Debian 12, from the host's own mirror."""

    def build(folder: Path) -> None:
        sources = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Codename: bookworm"]
        path = {"PATH": f"{os.environ['PATH']}:{runtime_usr()}/bin"}
        mirror = run("find Debian's mirror", sources).split()[:1]
        options = [
            *("--mode=root", "--variant=essential", "--include=passwd,tini,libstdc++6"),
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
            "--dpkgopt=force-unsafe-io",
        ]
        target = [
            "bookworm",
            str(folder / "layer.tar"),
            *(f"deb {m} bookworm main" for m in mirror),
        ]
        run("build a Debian image", ["unshare", "--mount", "mmdebstrap", *options, *target], path)

    return cached("debian-12-layer", build) / "layer.tar"


def spark_layer(spark: Spark) -> Path:
    """Spark and the host's Java, where Spark's own images have them."""

    def build(folder: Path) -> None:
        def pack(home: Path, under: str, *names: str) -> None:
            # Debian's Java is full of links into /etc, and these two may dangle.
            dangling = ["--exclude=src.zip", "--exclude=libatk-wrapper.so"]
            options = ["--dereference", "--mode=a+rX", *dangling]
            rename = f"--transform=s,^,{under}/,"
            run(f"pack {home}", ["tar", "-rf", layer, *options, rename, "-C", home, *names])

        layer = folder / "layer.tar"
        pack(spark.java_home, "opt/java", "bin", "conf", "lib", "release")
        pack(spark.home, "opt/spark", "bin", "jars", "RELEASE")

    return cached(f"spark-{spark}-layer", build) / "layer.tar"


def build_pause(archive: Path) -> Path:
    config = {"Entrypoint": ["/usr/bin/tini", "--", "/usr/bin/sleep", "infinity"]}
    return _write_image(archive, PAUSE_IMAGE, config, [debian_layer()])


def build_spark(archive: Path, spark: Spark, files: Mapping[str, Path]) -> Path:
    """`files` are added at their paths in the image."""
    entrypoint = "/opt/entrypoint.sh"
    homes = ["JAVA_HOME=/opt/java", "SPARK_HOME=/opt/spark", f"SPARK_SCALA_VERSION={spark.scala}"]
    config = {
        "User": "185",
        "WorkingDir": "/tmp",
        "Entrypoint": [entrypoint],
        "Env": [_PATH, *homes],
    }
    with tempfile.NamedTemporaryFile(dir=archive.parent) as top:
        with tarfile.open(top.name, "w") as layer:
            for path, source in {entrypoint: _HERE / "spark-entrypoint.sh", **files}.items():
                _add(layer, path, source.read_bytes())
            # Hadoop wants its user to have a name.
            _add(layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\nspark:x:185:0::/tmp:/bin/sh\n")
        layers = [debian_layer(), spark_layer(spark), Path(top.name)]
        return _write_image(archive, spark_image(spark), config, layers)


def build_faro(archive: Path, built: Mapping[str, Mapping[str, Path]]) -> Path:
    """Runs the last stage of deploy/Dockerfile. `built` stands in for the stages that compile:
    for each one's name, the files that it would have made."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        work = Path(folder)
        base = "docker.io/library/debian:bookworm-slim"
        _write_image(work / "base.tar", base, {"Env": [_PATH]}, [debian_layer()])
        recipe = (REPOSITORY / "deploy/Dockerfile").read_text()
        (work / "Dockerfile").write_text(recipe[recipe.rindex("\nFROM ") :])
        for stage, files in built.items():
            for path, source in files.items():
                copy = work / stage / path.lstrip("/")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy)
        stages = [f"--build-context={stage}={work / stage}" for stage in built]
        script = _HERE / "build-image.sh"
        command: list[str | Path] = [script, runtime_usr(), work, FARO_IMAGE, archive]
        ignored = f"--ignorefile={REPOSITORY}/deploy/Dockerfile.dockerignore"
        run("build faro's image", [*command, *stages, ignored, REPOSITORY])
    return archive


def _write_image(
    archive: Path, name: str, config: Mapping[str, object], layers: Sequence[Path]
) -> Path:
    """Writes what `docker save` would."""
    digests = []
    for layer in layers:
        with layer.open("rb") as content:
            digests.append(hashlib.file_digest(content, "sha256").hexdigest())
    description = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        "history": [{} for _ in layers],
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": digests}]
    with tarfile.open(archive, "w") as image:
        _add(image, "config.json", json.dumps(description).encode())
        _add(image, "manifest.json", json.dumps(manifest).encode())
        for digest, layer in zip(digests, layers, strict=True):
            image.add(layer, digest)
    return archive


def _add(archive: tarfile.TarFile, path: str, content: bytes) -> None:
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))
