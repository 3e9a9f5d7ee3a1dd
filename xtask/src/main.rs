//! `cargo xtask`.

use std::process::ExitCode;

use clap::Parser;
use xtask::{bench, gpu_check, parity, replay, serve_bench, shaders, text_bench};

/// The workspace's own tasks.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    Parity(parity::Args),
    Bench(bench::Args),
    Replay(replay::Args),
    ServeBench(serve_bench::Args),
    TextBench(text_bench::Args),
    Shaders(shaders::Args),
    GpuCheck(gpu_check::Args),
}

fn main() -> ExitCode {
    neap_cli::terminal::exit_code(match Task::parse() {
        Task::Parity(args) => parity::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Replay(args) => replay::run(&args),
        Task::ServeBench(args) => serve_bench::run(&args),
        Task::TextBench(args) => text_bench::run(&args),
        Task::Shaders(args) => shaders::run(&args),
        Task::GpuCheck(args) => gpu_check::run(&args),
    })
}
