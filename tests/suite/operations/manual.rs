//! Shell completions and the manual page.

use std::process::Command;

use super::Said;
use crate::support::faro_command;

#[test]
fn bash_completes_a_subcommand_and_a_flag() {
    let script = Said::by(faro_command().args(["completions", "bash"])).out;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let complete = |line: &str| {
        let ask = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _faro faro "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        Said::by(Command::new("bash").args(["-c", ask]).arg(file.path()).args(line.split(' '))).out
    };
    assert_eq!(complete("faro deco"), "decommission\n");
    assert_eq!(complete("faro apps remove --dry"), "--dry-run\n");
}

#[test]
fn the_manual_covers_nested_commands_and_the_exit_status() {
    Said::by(faro_command().arg("man"))
        .expect(0, ".SH \"FARO APPS REMOVE\"")
        .expect(0, r"\-\-live\-apps")
        .expect(0, ".SH \"EXIT STATUS\"");
}
