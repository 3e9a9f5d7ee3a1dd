//! Every policy, on a machine of stated speeds.

use anyhow::Result;
use clap::value_parser;
use neap_cli::terminal::{self, Table};
use neap_experts::{Hardware, Options, Policy, Scenario, Simulated, TracePass, simulate};
use serde_json::json;

use super::percent;

#[derive(clap::Args)]
#[group(id = "simulation")]
#[command(next_help_heading = "Simulation")]
pub struct Args {
    /// Experts in a layer
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..))]
    experts: u16,
    /// Experts of each layer on the GPU; several budgets are separated by commas [default: a quarter]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    resident: Vec<usize>,
    /// Experts of each layer in RAM, the rest being on disk [default: all]
    #[arg(long, value_name = "N")]
    in_ram: Option<usize>,
    /// TIDE's interval [default: the best]
    #[arg(long, value_name = "N")]
    jump_steps: Option<usize>,
    /// An expert's bytes
    #[arg(long, value_name = "BYTES", default_value_t = Hardware::default().expert_bytes, value_parser = value_parser!(u64).range(1..1 << 32))]
    expert_bytes: u64,
    /// Its multiply-adds for a row, in millions
    #[arg(long, value_name = "M", default_value_t = Hardware::default().expert_macs / 1e6, value_parser = positive)]
    expert_macs: f64,
    /// The dense weights that a step reads
    #[arg(long, value_name = "GB", default_value_t = Hardware::default().dense_bytes / 1e9, value_parser = positive)]
    dense: f64,
    /// The GPU's memory
    #[arg(long, value_name = "GB/s", default_value_t = Hardware::default().gpu_speed / 1e9, value_parser = positive)]
    gpu: f64,
    /// The CPU's memory
    #[arg(long, value_name = "GB/s", default_value_t = Hardware::default().cpu_speed / 1e9, value_parser = positive)]
    cpu: f64,
    /// The CPU's multiply-adds
    #[arg(long, value_name = "G/s", default_value_t = Hardware::default().cpu_macs / 1e9, value_parser = positive)]
    cpu_macs: f64,
    /// Added to each layer in which the CPU works
    #[arg(long, value_name = "µs", default_value_t = 40)]
    cpu_overhead: u32,
    /// The bus
    #[arg(long, value_name = "GB/s", default_value_t = Hardware::default().bus_speed / 1e9, value_parser = positive)]
    bus: f64,
    /// The disk
    #[arg(long, value_name = "GB/s", default_value_t = Hardware::default().disk_speed / 1e9, value_parser = positive)]
    disk: f64,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_normal() && *value > 0.0).ok_or("it must be a number above 0")
}

pub fn run(trace: &[TracePass], args: &Args, json: bool) -> Result<()> {
    let hardware = Hardware {
        expert_bytes: args.expert_bytes,
        expert_macs: args.expert_macs * 1e6,
        dense_bytes: args.dense * 1e9,
        gpu_speed: args.gpu * 1e9,
        cpu_speed: args.cpu * 1e9,
        cpu_macs: args.cpu_macs * 1e9,
        cpu_overhead: f64::from(args.cpu_overhead) / 1e6,
        bus_speed: args.bus * 1e9,
        disk_speed: args.disk * 1e9,
    };
    let experts = usize::from(args.experts);
    let run = |gpu_experts, policy, jump_steps, overlap| {
        let options = Options { policy: Some(policy), jump_steps, ..Options::default() };
        simulate(trace, &hardware, &Scenario { experts, gpu_experts, ram_experts: args.in_ram, options, overlap })
    };
    // No interval beyond the longest block differs from it.
    let longest_block = trace.iter().map(|pass| pass.step.saturating_add(1)).max().unwrap_or(1).min(trace.len());
    let intervals = args.jump_steps.map_or(1..=longest_block, |steps| steps..=steps);

    let mut rows = vec![(experts, "all resident", None, true, run(experts, Policy::Static, None, true)?)];
    for resident in if args.resident.is_empty() { vec![experts / 4] } else { args.resident.clone() } {
        for overlap in [false, true] {
            let tides =
                intervals.clone().map(|steps| Ok((Some(steps), run(resident, Policy::Tide, Some(steps), overlap)?)));
            let tides: Vec<(_, Simulated)> = tides.collect::<Result<_>>()?;
            let best = tides.into_iter().min_by(|a, b| a.1.step_seconds.total_cmp(&b.1.step_seconds));
            rows.push((resident, "static", None, overlap, run(resident, Policy::Static, None, overlap)?));
            rows.extend(best.map(|(steps, result)| (resident, "tide", steps, overlap, result)));
            rows.push((resident, "adaptive", None, overlap, run(resident, Policy::Adaptive, None, overlap)?));
        }
    }

    if json {
        let row = |&(resident, policy, jump_steps, overlap, ref result): &(_, _, _, _, Simulated)| {
            json!({
                "resident": resident, "policy": policy, "jump_steps": jump_steps, "overlap": overlap,
                "step_ms": 1e3 * result.step_seconds, "offload_stats": result.counters,
            })
        };
        let runs: Vec<_> = rows.iter().map(row).collect();
        return terminal::print_json(&json!({ "simulated": true, "passes": trace.len(), "runs": runs }));
    }
    let mut table = Table::new([
        "policy",
        "resident",
        "jump",
        "work",
        "step ms",
        "of all resident",
        "GPU hits",
        "bus MB",
        "disk MB",
    ]);
    for (resident, policy, jump_steps, overlap, Simulated { step_seconds, counters, .. }) in &rows {
        let each_step = |bytes: u64| format!("{:.1}", bytes as f64 / 1e6 / trace.len() as f64);
        table.row([
            (*policy).to_owned(),
            resident.to_string(),
            jump_steps.map_or("-".to_owned(), |steps| steps.to_string()),
            if *overlap { "side by side" } else { "in turn" }.to_owned(),
            format!("{:.2}", 1e3 * step_seconds),
            format!("{:.2}", step_seconds / rows[0].4.step_seconds),
            percent(counters.gpu_hit_rate()),
            each_step(counters.expert_bytes_to_gpu),
            each_step(counters.file_bytes_read),
        ]);
    }
    terminal::print(format!("Simulated, not measured. Means over {} passes.\n\n{table}", trace.len()))
}
