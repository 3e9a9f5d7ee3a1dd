//! `cargo xtask bench`: neap and its peers, timed in turn so that a change in the machine's speed affects all alike.

mod limits;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use neap_cli::bench::{Report, Work, median};
use neap_cli::terminal::{self, Table, with_unit};
use serde_json::Value;

/// How much of a failed harness's log is shown.
const LOG_LINES: usize = 10;

/// Time neap against other engines and the machine's limits
#[derive(clap::Args)]
pub struct Args {
    /// The model to time
    #[arg(long, value_name = "PATH")]
    model: PathBuf,
    /// A program with the command line and output of tools/llama_step.c. It may be given more than once
    #[arg(long, value_name = "NAME=HARNESS", value_parser = parse_peer)]
    peer: Vec<(String, PathBuf)>,
    /// The peers' file of the same model [default: --model]
    #[arg(long, value_name = "PATH", requires = "peer")]
    peer_model: Option<PathBuf>,
    /// Threads for every engine [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    work: Work,
    /// How often each engine is run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// The neap binary to time [default: a release build of this checkout]
    #[arg(long, value_name = "PATH")]
    neap: Option<PathBuf>,
    /// More flags for `neap bench`, such as `-- --precision f32`
    #[arg(last = true, value_name = "FLAGS")]
    neap_flags: Vec<String>,
}

fn parse_peer(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, harness)| !name.is_empty() && !harness.is_empty());
    parts.map(|(name, harness)| (name.to_owned(), harness.into())).ok_or("it must be NAME=HARNESS")
}

struct Engine {
    name: String,
    command: Command,
    reports: Vec<Report>,
}

impl Engine {
    fn time(&mut self) -> Result<Report> {
        let output = self.command.output().with_context(|| format!("can't start {:?}", self.command.get_program()))?;
        let log = String::from_utf8_lossy(&output.stderr);
        let log: Vec<&str> = log.lines().collect();
        let log = log[log.len().saturating_sub(LOG_LINES)..].join("\n");
        ensure!(output.status.success(), "{} failed ({}):\n{log}", self.name, output.status);
        let printed = String::from_utf8_lossy(&output.stdout);
        let line = printed.lines().rfind(|line| line.starts_with('{')).unwrap_or_default();
        serde_json::from_str(line).with_context(|| format!("{} did not print a JSON line of timings", self.name))
    }

    fn median(&self, figure: impl Fn(&Report) -> Option<f64>) -> Option<f64> {
        median(self.reports.iter().filter_map(figure))
    }
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let threads = match args.threads {
        Some(threads) => threads.into(),
        None => std::thread::available_parallelism()?.get(),
    };
    let Work { prefix, masked, runs } = args.work;
    let numbers = [threads.to_string(), prefix.to_string(), masked.to_string(), runs.to_string()];

    let mut neap = Command::new(args.neap.clone().map_or_else(build_neap, Ok)?);
    neap.args(["bench", "--json", "--model"]).arg(&args.model).args(&args.neap_flags);
    for (flag, number) in ["--threads", "--prefix", "--masked", "--runs"].into_iter().zip(&numbers) {
        neap.args([flag, number]);
    }
    let mut engines = vec![Engine { name: "neap".to_owned(), command: neap, reports: Vec::new() }];
    for (name, harness) in &args.peer {
        let mut command = Command::new(harness);
        command.arg(args.peer_model.as_ref().unwrap_or(&args.model)).args(&numbers);
        engines.push(Engine { name: name.clone(), command, reports: Vec::new() });
    }

    for round in 1..=args.rounds {
        for engine in &mut engines {
            let report = engine.time()?;
            let Report { step_ms, prefill_ms, .. } = report;
            terminal::note(format!("round {round}, {}: step {step_ms:.1} ms, prefill {prefill_ms:.0} ms", engine.name));
            engine.reports.push(report);
        }
    }
    // Timing each op costs a little, so the profile has a run of its own.
    engines[0].command.arg("--profile");
    let profiled = engines[0].time()?;

    terminal::print(format!(
        "{} on {}: {prefix} cached tokens, {masked} masked rows, medians of {} rounds of {runs} steps\n\n{}\n",
        args.model.display(),
        profiled.device,
        args.rounds,
        comparison(&engines),
    ))?;
    let step_ms = engines[0].median(|report| Some(report.step_ms)).context("no round was run")?;
    terminal::print(limits::describe(&neap_cpu::measure_limits(threads)?, &profiled.step_profile, step_ms))
}

/// A ratio is an engine's time over neap's, which comes first.
fn comparison(engines: &[Engine]) -> Table {
    let mut table = Table::new([
        "engine",
        "step ms",
        "range",
        "ratio",
        "prefill ms",
        "ratio",
        "load ms",
        "first step ms",
        "own memory",
    ]);
    for engine in engines {
        let cell =
            |value: Option<f64>, digits: usize| value.map_or("-".to_owned(), |value| format!("{value:.digits$}"));
        let ratio = |figure: fn(&Report) -> Option<f64>| {
            let times = engine.median(figure).zip(engines[0].median(figure).filter(|&own| own > 0.0));
            cell(times.map(|(time, own)| time / own), 2)
        };
        let steps = || engine.reports.iter().map(|report| report.step_ms);
        let memory = engine.median(|report| report.own_memory_bytes.map(|bytes| bytes as f64));
        table.row([
            engine.name.clone(),
            cell(median(steps()), 1),
            format!("{} to {}", cell(steps().reduce(f64::min), 1), cell(steps().reduce(f64::max), 1)),
            ratio(|report| Some(report.step_ms)),
            cell(engine.median(|report| Some(report.prefill_ms)), 0),
            ratio(|report| Some(report.prefill_ms)),
            cell(engine.median(|report| Some(report.load_ms)), 0),
            cell(engine.median(|report| report.first_step_ms), 0),
            memory.map_or("-".to_owned(), |bytes| with_unit(bytes, "B")),
        ]);
    }
    table
}

/// Builds the binary for release, and asks cargo where it went.
fn build_neap() -> Result<PathBuf> {
    let output = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(["build", "--release", "--package", "neap-cli", "--message-format", "json-render-diagnostics"])
        .current_dir(crate::root())
        .stderr(Stdio::inherit())
        .output()
        .context("can't start cargo")?;
    ensure!(output.status.success(), "neap did not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let built = messages
        .map_while(Result::ok)
        .find_map(|message| message["executable"].as_str().map(Path::new).map(Path::to_owned));
    built.context("cargo built no binary")
}
