//! `cargo xtask`.

use std::process::ExitCode;

use clap::Parser;
use xtask::parity;

/// The workspace's own tasks.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    Parity(parity::Args),
}

fn main() -> ExitCode {
    neap_cli::terminal::exit_code(match Task::parse() {
        Task::Parity(args) => parity::run(&args),
    })
}
