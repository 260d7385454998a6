#!/usr/bin/env python3
"""Fail if files of src/ import each other in a circle, or a module imports from a later one.

The table of modules in docs/architecture.md gives their order. A file imports whatever it names in
a `use` or in an inline path. A name counts for the file that defines it, and not for those that
only re-export it. Unit tests are left out.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL
)
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\b(pub(?:\(\w+\))? )?use\s+([\w:][^;]*);")
INLINE_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
DEFINITION = re.compile(r"\b(?:struct|enum|trait|type|fn|const|static)\s+(\w+)")

Name = tuple[str, ...]
Graph = dict[Name, dict[Name, str]]


@dataclass
class File:
    path: Path
    defined: set[str]
    paths: list[Name]
    imported: dict[str, Name] = field(default_factory=dict)
    globs: list[Name] = field(default_factory=list)


def leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """Each name that a `use` binds, with its path."""
    groups: list[Name] = [()]
    for text, end in re.findall(r"([^{},]*)([{},])", tree + ","):
        path, _, alias = text.strip().partition(" as ")
        whole = groups[-1] + tuple(part for part in path.split("::") if part)
        if end == "{":
            groups.append(whole)
        elif path:
            whole = whole[:-1] if path == "self" else whole
            yield alias or whole[-1], whole
        if end == "}":
            groups.pop()


def read(path: Path) -> File:
    code = UNIT_TESTS.sub("", NOT_CODE.sub("", path.read_text()))
    body = USE.sub("", code)
    inline = [tuple(each.split("::")) for each in INLINE_PATH.findall(body)]
    file = File(path, set(DEFINITION.findall(body)), inline)
    words = set(re.findall(r"\w+", body))
    for is_public, tree in USE.findall(code):
        for name, target in leaves(tree):
            if name == "*":
                file.globs.append(target[:-1])
                file.paths += [(word,) for word in sorted(words - file.defined)]
            else:
                file.imported[name] = target
                if name in words or not is_public:
                    file.paths.append(target)
    return file


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, File] = {}
        for path in sorted(source.rglob("*.rs")):
            parts = path.relative_to(source).with_suffix("").parts
            is_root = parts[-1] == "mod" or parts == ("lib",)
            if parts != ("main",):
                self.files[parts[:-1] if is_root else parts] = read(path)

    def resolve(self, module: Name, path: Name) -> tuple[Name, Name]:
        """The module that the path ends in, and what is left of the path there."""
        if not path:
            return module, ()
        first, rest, file = path[0], path[1:], self.files[module]
        places = {"crate": (), "self": module, "super": module[:-1]}
        if (place := places.get(first, (*module, first))) in self.files:
            return self.resolve(place, rest)
        if first in file.imported and file.imported[first][0] != first:
            return self.resolve(module, file.imported[first] + rest)
        for glob in file.globs:
            if re.fullmatch("[a-z_]+", glob[-1]):
                other, left = self.resolve(module, glob)
                if not left and first in self.files[other].defined:
                    return other, path
        return module, path

    def imports(self) -> Graph:
        """For each file, the files that it imports, with one name from each."""
        graph: Graph = {module: {} for module in self.files}
        for module, file in self.files.items():
            for path in file.paths:
                other, left = self.resolve(module, path)
                if left and other != module:
                    graph[module].setdefault(other, left[0])
        return graph


def reachable(graph: Graph, start: Name) -> set[Name]:
    found: set[Name] = set()
    waiting = [start]
    while waiting:
        new = graph[waiting.pop()].keys() - found
        found |= new
        waiting += new
    return found


def faults(source: Path, layers: list[str]) -> Iterator[str]:
    crate = Crate(source)
    graph = crate.imports()

    def describe(module: Name, other: Name) -> str:
        user, used = (crate.files[each].path.relative_to(source) for each in (module, other))
        return f"{user} imports {graph[module][other]} from {used}"

    if unplaced := {module[0] for module in graph if module} - set(layers):
        yield f"the table of modules lacks {', '.join(sorted(unplaced))}"
        return
    height = {module: layers.index(module[0]) if module else len(layers) for module in graph}
    for module, others in graph.items():
        yield from (f"upward: {describe(module, o)}" for o in others if height[o] > height[module])
    reach = {module: reachable(graph, module) for module in graph}
    circles = {tuple(sorted(o for o in reach[module] if module in reach[o])) for module in graph}
    for circle in sorted(circles):
        if circle:
            steps = (describe(m, o) for m in circle for o in graph[m] if o in circle)
            yield "\n  ".join(["circle:", *steps])


def documented_layers() -> list[str]:
    table = (ROOT / "docs/architecture.md").read_text().split("\n## Modules\n")[1].split("\n#")[0]
    return re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE)))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.exit("\n".join(faults(ROOT / "src", documented_layers())) or None)


if __name__ == "__main__":
    main()
