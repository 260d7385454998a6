"""No file of src/ imports in a circle or upward, and the check would see it if one did."""

import pytest

from check_imports import ROOT, documented_layers, faults

SOUND = {
    "lib.rs": "mod low; mod high; mod fetch;",
    "low/mod.rs": "mod a; mod b; pub use a::A; pub use self::b::*; pub struct Head;",
    "low/a.rs": 'use super::Head; pub struct A; // crate::high::H\nconst S: &str = "super::B";',
    "low/b.rs": "use super::A; pub struct B;",
    "high.rs": "use crate::low::{self, A}; pub struct H(low::B);",
    "fetch/mod.rs": "mod f; pub struct F(f::G);",
    "fetch/f.rs": "pub struct G;",
}


def faults_with(folder, additions):
    for name, text in SOUND.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text + "\n" + additions.get(name, ""))
    return "\n".join(faults(folder, ["low", "high", "fetch"]))


def test_the_source_has_no_fault():
    assert "\n".join(faults(ROOT / "src", documented_layers())) == ""


def test_re_exports_and_comments_pass(tmp_path):
    assert faults_with(tmp_path, {}) == ""


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("low/a.rs", "use super::{b::{B as C}};", "low/a.rs imports B from low/b.rs"),
        ("low/a.rs", "fn f(_: crate::low::B) {}", "low/a.rs imports B from low/b.rs"),
        ("low/a.rs", "use super::b; fn f(_: b::B) {}", "low/b.rs imports A from low/a.rs"),
        ("low/mod.rs", "fn f(_: A) {}", "low/a.rs imports Head from low/mod.rs"),
        ("low/mod.rs", "fn f(_: B) {}", "low/mod.rs imports B from low/b.rs"),
        ("fetch/f.rs", "fn f(_: super::F) {}", "fetch/f.rs imports F from fetch/mod.rs"),
        ("low/b.rs", "use crate::fetch::F;", "upward: low/b.rs imports F from fetch/mod.rs"),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, fault):
    assert fault in faults_with(tmp_path, {name: text})
