//! The `neap` command. Its public items are those that the workspace's own tasks share; programs embed the `neap` crate.

pub mod bench;
mod chat;
mod completions;
pub mod devices;
mod inspect;
pub mod model;
pub mod offload;
mod pull;
mod quantize;
mod run;
mod serve;
pub mod terminal;

use std::process::ExitCode;
use std::time::Instant;

use clap::{CommandFactory, Parser};

/// Runs LLaDA2 diffusion language models.
#[derive(Parser)]
#[command(name = "neap", version, after_help = "Try: neap run \"Tell a story about Mia the otter.\"")]
enum Command {
    Run(Box<run::Args>),
    Chat(Box<chat::Args>),
    Pull(pull::Args),
    Serve(Box<serve::Args>),
    Bench(bench::Args),
    Quantize(quantize::Args),
    Inspect(inspect::Args),
    Plan(offload::Args),
    Devices(devices::Args),
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let started = Instant::now();
    terminal::exit_code(match Command::parse() {
        Command::Run(args) => run::run(*args, started),
        Command::Chat(args) => chat::run(&args),
        Command::Pull(args) => pull::run(&args),
        Command::Serve(args) => serve::run(*args),
        Command::Bench(args) => bench::run(&args, started),
        Command::Quantize(args) => quantize::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Plan(args) => offload::run(&args),
        Command::Devices(args) => devices::run(&args),
        Command::Completions(args) => completions::run(&args, Command::command()),
    })
}
