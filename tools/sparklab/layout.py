"""Map output in Spark's layout, for fetching without running a job."""

import fnmatch
import itertools
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SUB_DIRS = 64


def files_under(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.rglob`, this bears directories that are deleted meanwhile."""
    walk = os.walk(folder)
    return [Path(top, name) for top, _, names in walk for name in fnmatch.filter(names, pattern)]


@dataclass(frozen=True)
class MapFiles:
    """The directories of one executor."""

    dirs: Sequence[Path]

    def path(self, name: str) -> Path:
        """Where Spark puts the file of that (ASCII) name. Its folder is created."""
        code = 0
        for unit in name.encode("ascii"):
            code = (31 * code + unit) % 2**32
        code = min(code, 2**32 - code) % 2**31
        sub, index = divmod(code, len(self.dirs))
        folder = self.dirs[index] / f"{sub % SUB_DIRS:02x}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def write(self, shuffle: int, map_id: int, blocks: Sequence[bytes]) -> Path:
        """Write one map task's index and data. Returns the data file."""
        offsets = list(itertools.accumulate(map(len, blocks), initial=0))
        stem = f"shuffle_{shuffle}_{map_id}_0"
        self.path(f"{stem}.index").write_bytes(struct.pack(f">{len(offsets)}q", *offsets))
        data = self.path(f"{stem}.data")
        data.write_bytes(b"".join(blocks))
        return data
