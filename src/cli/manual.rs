//! Shell completions and the manual page, both made from the command line's definition.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::Outcome;
use super::output::print;

pub fn completions(shell: Shell, mut faro: Command) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut faro, "faro", &mut script);
    print(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// One page for all subcommands, so that there is one file to install.
pub fn man(faro: Command) -> Outcome {
    let mut page = Vec::new();
    let top = Man::new(faro.clone()).manual("faro manual").date("\"\"");
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    faro.get_subcommands().try_for_each(|command| describe(command, "faro", &mut page))?;
    writeln!(page, ".SH \"EXIT STATUS\"\n{}", faro.get_after_help().unwrap_or_default())?;
    print(&page)?;
    Ok(ExitCode::SUCCESS)
}

fn describe(command: &Command, parent: &str, page: &mut Vec<u8>) -> io::Result<()> {
    let name = format!("{parent} {}", command.get_name());
    let (man, mut section) = (Man::new(command.clone().bin_name(&name)), Vec::new());
    man.render_synopsis_section(&mut section)?;
    man.render_description_section(&mut section)?;
    man.render_options_section(&mut section)?;
    let section = String::from_utf8_lossy(&section)
        .replace(".SH SYNOPSIS\n", "")
        .replace(".SH DESCRIPTION\n", ".PP\n")
        .replace(".SH OPTIONS\n", "")
        .replace("\n.SH ", "\n.SS ");
    write!(page, ".SH \"{}\"\n{section}", name.to_uppercase())?;
    command.get_subcommands().try_for_each(|command| describe(command, &name, page))
}
