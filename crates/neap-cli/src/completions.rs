//! `neap completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::terminal;

/// Print the script that completes neap's commands and flags in a shell
#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args, mut command: clap::Command) -> Result<()> {
    // Through a buffer, since the generator panics if its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "neap", &mut script);
    terminal::write_raw(&String::from_utf8(script)?)
}
