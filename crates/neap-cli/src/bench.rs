//! `neap bench`, which times the same work as `tools/llama_step.c`, and its report.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::value_parser;
use neap::{DEFAULT_BLOCK_LENGTH as BLOCK, OpProfile};
use serde::{Deserialize, Serialize};

use crate::model::ModelArgs;
use crate::terminal::{self, Table, milliseconds, with_unit};

/// The real vocabulary's control tokens and padding lie above this.
const ORDINARY_TOKENS: usize = 150_000;

/// Time loading, prefill and one denoising step
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    work: Work,
    /// Also time each kind of op
    #[arg(long)]
    profile: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

/// The work that is timed.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Work {
    /// Cached tokens before the block, a multiple of 32
    #[arg(long, value_name = "TOKENS", default_value_t = 256)]
    pub prefix: u32,
    /// Rows of the 32 that are scored
    #[arg(long, value_name = "ROWS", default_value_t = 16, value_parser = value_parser!(u32).range(1..=BLOCK as i64))]
    pub masked: u32,
    /// Steps to take the median of
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
}

/// What `neap bench --json` prints. A peer's harness prints the first three fields.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// Opening the model and preparing it to run.
    pub load_ms: f64,
    /// Caching the prefix.
    pub prefill_ms: f64,
    /// The median step.
    pub step_ms: f64,
    /// From the start of the process to the end of the warm-up step.
    pub first_step_ms: Option<f64>,
    /// Resident memory that is not a mapped file, after the last step. Only Linux reports it.
    pub own_memory_bytes: Option<u64>,
    /// The most resident memory at any time, mapped files included. Only Linux reports it.
    pub peak_memory_bytes: Option<u64>,
    /// The device in words.
    #[serde(default)]
    pub device: String,
    /// With `--profile`, each kind of op in the mean step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub step_profile: Vec<OpCost>,
    /// With `--profile`, each kind of op in the prefill.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefill_profile: Vec<OpCost>,
}

/// What one kind of op cost.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpCost {
    /// Its name.
    pub op: String,
    /// How often it ran.
    pub calls: f64,
    /// How long that took.
    pub ms: f64,
    /// The weights and cache that it read.
    pub bytes: f64,
    /// Its multiply-adds in floating point.
    pub float_macs: f64,
    /// Its multiply-adds in 8-bit integers.
    pub integer_macs: f64,
}

/// The middle value, or the upper of the middle two, as the peers' harness takes it.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

pub(crate) fn run(args: &Args, started: Instant) -> Result<()> {
    let report = measure(args, started)?;
    if args.json {
        return terminal::print_json(&report);
    }
    let Work { prefix, masked, runs } = args.work;
    terminal::print(format!("{}: {prefix} cached tokens, {masked} masked rows, {runs} runs\n", report.device))?;
    let mut table = Table::default();
    let times = [("load_ms", report.load_ms), ("prefill_ms", report.prefill_ms), ("step_ms", report.step_ms)];
    for (name, time) in times.into_iter().chain(report.first_step_ms.map(|time| ("first_step_ms", time))) {
        table.row([name, &format!("{time:.1}")]);
    }
    if let Some(bytes) = report.own_memory_bytes {
        table.row(["own memory", &with_unit(bytes as f64, "B")]);
    }
    terminal::print(table)?;
    for (title, profile) in [("prefill", &report.prefill_profile), ("mean step", &report.step_profile)] {
        if !profile.is_empty() {
            terminal::print(format!("\n{}", profile_table(title, profile)))?;
        }
    }
    Ok(())
}

fn measure(args: &Args, started: Instant) -> Result<Report> {
    let loading = Instant::now();
    let model = args.model.load(args.profile)?;
    let load_ms = milliseconds(loading.elapsed());

    let (prefix, context) = (args.work.prefix as usize, model.context());
    ensure!(
        prefix + BLOCK <= context,
        "a prefix of {prefix} tokens and a block of {BLOCK} exceed the context of {context}"
    );
    let mut ids: Vec<u32> = (0..model.config().vocab_size.min(ORDINARY_TOKENS) as u32).collect();
    ensure!(ids.len() >= BLOCK, "a vocabulary of {} can't fill a block with {BLOCK} distinct tokens", ids.len());
    let mut random = fastrand::Rng::with_seed(1);
    let prefix: Vec<u32> = (0..prefix).map(|_| ids[random.usize(..ids.len())]).collect();
    let mut distinct_block = || {
        for index in 0..BLOCK {
            let other = random.usize(index..ids.len());
            ids.swap(index, other);
        }
        ids[..BLOCK].to_vec()
    };

    model.prefill(&[], BLOCK)?.step(&distinct_block(), 1)?;
    let first_step_ms = Some(milliseconds(started.elapsed()));
    model.take_profile();

    let prefilling = Instant::now();
    let mut prefilled = model.prefill(&prefix, BLOCK)?;
    let prefill_ms = milliseconds(prefilling.elapsed());
    let prefill_profile = costs(model.take_profile(), 1);

    let mut steps = Vec::new();
    for _ in 0..args.work.runs {
        let block = distinct_block();
        let stepping = Instant::now();
        prefilled.step(&block, args.work.masked as usize)?;
        steps.push(milliseconds(stepping.elapsed()));
    }
    Ok(Report {
        load_ms,
        prefill_ms,
        step_ms: median(steps).expect("there is at least one run"),
        first_step_ms,
        own_memory_bytes: status_bytes("RssAnon:"),
        peak_memory_bytes: status_bytes("VmHWM:"),
        device: model.device_description().to_owned(),
        step_profile: costs(model.take_profile(), args.work.runs),
        prefill_profile,
    })
}

/// The mean over `passes`, slowest first.
pub fn costs(mut profile: Vec<OpProfile>, passes: u32) -> Vec<OpCost> {
    profile.sort_by_key(|op| std::cmp::Reverse(op.time));
    let mean = |total: u64| total as f64 / f64::from(passes);
    let cost = |op: OpProfile| OpCost {
        op: op.name.to_owned(),
        calls: mean(op.calls),
        ms: milliseconds(op.time / passes),
        bytes: mean(op.bytes),
        float_macs: mean(op.float_macs),
        integer_macs: mean(op.integer_macs),
    };
    profile.into_iter().filter(|op| op.calls > 0).map(cost).collect()
}

/// A profile as a table, with `title` over its first column.
pub fn profile_table(title: &str, profile: &[OpCost]) -> Table {
    let total: f64 = profile.iter().map(|op| op.ms).sum();
    let mut table = Table::new([title, "calls", "ms", "share", "read", "GB/s", "multiply-adds", "G/s"]);
    for op in profile {
        let macs = op.float_macs + op.integer_macs;
        let rate = |count: f64| if op.ms > 0.0 { format!("{:.1}", count / op.ms / 1e6) } else { "-".to_owned() };
        table.row([
            op.op.clone(),
            format!("{:.0}", op.calls),
            format!("{:.2}", op.ms),
            format!("{:.1}%", 100.0 * op.ms / total),
            with_unit(op.bytes, "B"),
            rate(op.bytes),
            with_unit(macs, ""),
            rate(macs),
        ]);
    }
    table.row(["total", "", &format!("{total:.2}")]);
    table
}

fn status_bytes(name: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? * 1024)
}
