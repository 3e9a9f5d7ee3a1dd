//! `cargo xtask`.

use std::process::ExitCode;

use clap::Parser;
use xtask::{bench, parity};

/// The workspace's own tasks.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    Parity(parity::Args),
    Bench(bench::Args),
}

fn main() -> ExitCode {
    neap_cli::terminal::exit_code(match Task::parse() {
        Task::Parity(args) => parity::run(&args),
        Task::Bench(args) => bench::run(&args),
    })
}
