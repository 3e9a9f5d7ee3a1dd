//! The real store and CPU kernels, over a real file. Only the routed experts run.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use neap::Checkpoint;
use neap_cli::terminal::{self, Table, milliseconds, with_unit};
use neap_cpu::{CpuBackend, CpuOptions};
use neap_experts::{ExpertStore, Layout, Machine, Needs, Options, Plan, TracePass};
use neap_ir::{Choice, ExpertPool, HostKernels, LayerRouting, Pair, Precision};
use serde_json::json;

use super::percent;

#[derive(clap::Args)]
#[group(id = "measurement")]
#[command(next_help_heading = "With --model")]
pub struct Args {
    /// RAM for the file tier's experts [default: plain mmap]
    #[arg(long, value_name = "SIZE", value_parser = neap_cli::offload::size, requires = "model")]
    expert_ram: Option<u64>,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N", requires = "model")]
    threads: Option<usize>,
}

pub fn run(trace: &[TracePass], model: &Path, args: &Args, json: bool) -> Result<()> {
    let checkpoint = Checkpoint::open(model)?;
    let (graph, hidden) = (checkpoint.graph(None)?, checkpoint.config().hidden_size);
    let layout = Layout::of(&graph, |_| 0)?;
    trace.iter().try_for_each(|pass| pass.check(&layout))?;
    let options = Options { ram_budget: args.expert_ram, ..Options::default() };
    let machine = Machine { ram_available: u64::MAX, device: None };
    let plan = Plan::new(&Needs::new(layout.clone()), &machine, &options).context("--expert-ram")?;
    let store = ExpertStore::new(&graph, layout, plan, &options, &|matrix| checkpoint.weights().locate(matrix))?;
    let kernels =
        CpuBackend::new(CpuOptions { threads: args.threads, ..CpuOptions::default() })?.host_kernels(Precision::Fast);

    let most_rows = trace.iter().flat_map(|pass| &pass.experts).map(Vec::len).max().unwrap_or(0);
    let mut random = fastrand::Rng::with_seed(1);
    let input: Vec<f32> = (0..most_rows * hidden).map(|_| random.f32() - 0.5).collect();
    let (mut outputs, mut checksum, started) = (Vec::new(), 0.0, Instant::now());
    let mut in_pool = Duration::ZERO;
    for pass in trace {
        timed(&mut in_pool, || store.begin_pass(&[pass.phase()]));
        for (layer, rows) in pass.experts.iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let choices: Vec<_> = rows.iter().flatten().map(|&expert| Choice { expert, weight: 1.0 }).collect();
            let top_k = rows[0].len();
            let pair =
                |(output, choice): (u32, &Choice)| Pair { row: output / top_k as u32, expert: choice.expert, output };
            let pairs: Vec<_> = (0..).zip(&choices).map(pair).collect();
            outputs.resize(pairs.len() * hidden, 0.0);
            timed(&mut in_pool, || store.observe(LayerRouting { layer, choices: &choices, top_k }));
            timed(&mut in_pool, || {
                store.supply(layer, &pairs, &mut |experts, pairs| kernels.compute(experts, pairs, &input, &mut outputs))
            })?;
            checksum += outputs.iter().step_by(hidden).map(|&value| f64::from(value)).sum::<f64>();
        }
        timed(&mut in_pool, || store.end_pass())?;
    }
    let (step_ms, stats) = (milliseconds(started.elapsed()) / trace.len() as f64, store.stats());
    let pool_ms =
        milliseconds(in_pool.saturating_sub(stats.cpu_compute_time + stats.file_wait_time)) / trace.len() as f64;
    let in_ram = store.plan().ram_experts_per_layer;
    if json {
        return terminal::print_json(&json!({
            "simulated": false, "passes": trace.len(), "ram_experts_per_layer": in_ram, "step_ms": step_ms,
            "pool_ms": pool_ms, "checksum": checksum, "offload_stats": stats,
        }));
    }
    let mut table = Table::default();
    table.row(["experts per layer in RAM".to_owned(), in_ram.map_or("mapped".to_owned(), |count| count.to_string())]);
    table.row(["mean step, ms".to_owned(), format!("{step_ms:.1}")]);
    table.row(["of which the pool's own work".to_owned(), format!("{pool_ms:.3}")]);
    if in_ram.is_some() {
        table.row(["RAM hits".to_owned(), percent(stats.ram_hit_rate())]);
        table.row(["read per step".to_owned(), with_unit(stats.file_bytes_read as f64 / trace.len() as f64, "B")]);
    }
    table.row(["checksum of the outputs".to_owned(), checksum.to_string()]);
    terminal::print(format!("Measured: the routed experts of {} passes.\n\n{table}", trace.len()))
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    *total += started.elapsed();
    result
}
