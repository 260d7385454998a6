"""What Cargo knows about faro and the crates that are linked into it."""

import json
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparklab.cache import ToolError

REPOSITORY = Path(__file__).resolve().parents[2]

_NOTICE_PREFIXES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def rust_target() -> str:
    return f"{platform.machine()}-unknown-linux-gnu"


@dataclass(frozen=True)
class Project:
    version: str
    description: str
    third_party_licenses: str

    @classmethod
    def load(cls) -> "Project":
        metadata = json.loads(
            _cargo("metadata", "--format-version=1", "--filter-platform", rust_target())
        )
        tree = _cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none")
        linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
        crates = [c for c in metadata["packages"] if (c["name"], f"v{c['version']}") in linked]
        faro = next(crate for crate in crates if crate["id"] == metadata["resolve"]["root"])
        crates.remove(faro)
        return cls(faro["version"], faro["description"], _licenses(crates))


def _cargo(*arguments: str) -> str:
    done = subprocess.run(
        ["cargo", *arguments, "--locked"], cwd=REPOSITORY, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise ToolError(f"cargo {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def _licenses(crates: list[dict[str, Any]]) -> str:
    """Every crate with its terms, then each distinct notice once."""
    lines = ["faro includes these crates.", ""]
    holders: dict[str, list[str]] = {}
    for crate in crates:
        lines.append(f"{crate['name']} {crate['version']}: {crate['license']}")
        source = Path(crate["manifest_path"]).parent
        # One level down are the notices of bundled C libraries.
        for path in sorted([*source.glob("*"), *source.glob("*/*")]):
            if path.name.upper().startswith(_NOTICE_PREFIXES) and path.is_file():
                text = path.read_text(encoding="utf-8", errors="replace").strip()
                holders.setdefault(text, []).append(crate["name"])
    for text, names in holders.items():
        lines += ["", "=" * 79, ", ".join(dict.fromkeys(names)), "=" * 79, "", text]
    return "\n".join(lines) + "\n"
