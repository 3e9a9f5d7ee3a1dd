//! `cargo xtask replay`: placement over recorded routing, on a simulated machine or on this one.

mod measured;
mod simulated;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use neap_experts::TracePass;

/// Run the placement policies over recorded routing
#[derive(clap::Args)]
pub struct Args {
    /// From `neap run --trace-routing` or tools/routing.py
    trace: PathBuf,
    /// Use only the first N passes
    #[arg(long, value_name = "N")]
    passes: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Don't simulate: run the trace through this model's experts on the CPU, and measure
    #[arg(long, value_name = "PATH", conflicts_with = "simulation")]
    model: Option<PathBuf>,
    #[command(flatten)]
    measured: measured::Args,
    #[command(flatten)]
    simulated: simulated::Args,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let trace =
        read(&args.trace, args.passes.unwrap_or(usize::MAX)).with_context(|| args.trace.display().to_string())?;
    match &args.model {
        Some(model) => measured::run(&trace, model, &args.measured, args.json),
        None => simulated::run(&trace, &args.simulated, args.json),
    }
}

fn read(path: &Path, most: usize) -> Result<Vec<TracePass>> {
    let mut trace = Vec::new();
    for (number, line) in (1..).zip(BufReader::new(File::open(path)?).lines()) {
        let line = line?;
        if trace.len() == most {
            break;
        } else if !line.trim().is_empty() {
            trace.push(
                serde_json::from_str(line.trim_start_matches('\u{feff}')).with_context(|| format!("line {number}"))?,
            );
        }
    }
    ensure!(!trace.is_empty(), "there is no pass to replay");
    Ok(trace)
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".to_owned(), |share| format!("{:.1}%", 100.0 * share))
}
