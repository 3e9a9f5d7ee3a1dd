//! The flags that divide memory, and `neap plan`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use neap::offload::{DeviceMemory, Options, Plan, Policy, Tier};
use neap::{Builder, Checkpoint, Config, Mix};

use crate::model::RunArgs;
use crate::terminal::{self, Table, with_unit};

/// How memory is divided among the GPU, RAM and the model's file.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Offload")]
pub(crate) struct OffloadArgs {
    /// All the GPU memory to use, such as 6GiB [default: what is free, less the reserve]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    vram_budget: Option<u64>,
    /// All the RAM to use, such as 24GB; other experts are read from the file [default: what is available]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    ram_budget: Option<u64>,
    /// How experts are chosen for the GPU: adaptive, tide or static [default: adaptive]
    #[arg(long)]
    policy: Option<Policy>,
    /// The most experts that a layer keeps on the GPU
    #[arg(long, value_name = "N")]
    max_gpu_experts_per_layer: Option<usize>,
    /// GPU memory to leave free, if more than a tenth of it [default: 1.5]
    #[arg(long, value_name = "GIB")]
    reserve_vram_gb: Option<f64>,
    /// With --policy tide, refresh every N steps [default: 4]
    #[arg(long, value_name = "N")]
    jump_steps: Option<usize>,
    /// Leave the times in the offload statistics at 0
    #[arg(long)]
    no_offload_times: bool,
}

impl From<OffloadArgs> for Options {
    fn from(args: OffloadArgs) -> Self {
        Self {
            policy: args.policy,
            max_gpu_experts_per_layer: args.max_gpu_experts_per_layer,
            reserve_vram_gb: args.reserve_vram_gb,
            jump_steps: args.jump_steps,
            vram_budget: args.vram_budget,
            ram_budget: args.ram_budget,
            skip_times: args.no_offload_times,
        }
    }
}

/// Parses a number of bytes, with or without a unit.
pub fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|error| format!("{error}; write a size as 6GiB, 500MB or a number of bytes"))
}

/// Show where a model's weights would go, without loading it
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, a safetensors folder, or a config.json on its own
    model: PathBuf,
    /// Size the weights from the config, in this type: bf16, q4_k_m, q5_k_m, q6_k, q8_0 or q4_0 [default: the files']
    #[arg(long = "type", value_name = "TYPE", value_parser = weights_type)]
    weights_type: Option<WeightsType>,
    /// Plan for an idle GPU with this much memory, in place of this machine's
    #[arg(long, value_name = "SIZE", value_parser = size, conflicts_with = "device")]
    gpu_memory: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: RunArgs,
}

/// `None` is BF16.
#[derive(Clone, Copy)]
struct WeightsType(Option<Mix>);

fn weights_type(name: &str) -> Result<WeightsType, String> {
    let mix = (!name.eq_ignore_ascii_case("bf16")).then(|| name.parse().map_err(|error| format!("{error}, or bf16")));
    mix.transpose().map(WeightsType)
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let builder = args.run.configure(Builder::from_checkpoint(checkpoint(args)?));
    let mut machine = builder.machine()?;
    if let Some(total) = args.gpu_memory {
        machine.device = Some(DeviceMemory { total, free: total, shares_ram: false });
    }
    let plan = builder.plan_for(&machine)?;
    if args.json {
        return terminal::print_json(&plan);
    }
    let mut report = Table::default();
    for (name, value) in serde_json::to_value(&plan)?.as_object().into_iter().flatten() {
        if !matches!(name.as_str(), "gpu" | "ram" | "notices") {
            report.row([name.as_str(), value.as_str().unwrap_or(&value.to_string().replace("null", "mapped"))]);
        }
    }
    terminal::print(format!("{report}\n\n{}", tiers(&plan)))?;
    plan.notices.iter().for_each(|notice| terminal::note(format!("note: {notice}")));
    Ok(())
}

fn checkpoint(args: &Args) -> Result<Checkpoint> {
    let path = &args.model;
    let config = if path.extension().is_some_and(|extension| extension == "json") {
        read_config(path)?
    } else {
        match (Checkpoint::open(path), args.weights_type) {
            (Ok(checkpoint), None) => return Ok(checkpoint),
            (checkpoint, _) => checkpoint?.config().clone(),
        }
    };
    if args.weights_type.is_none() {
        terminal::note("note: from a config alone, the weights are sized as bf16; see --type");
    }
    Ok(Checkpoint::blank(config, args.weights_type.and_then(|weights| weights.0))?)
}

fn read_config(path: &Path) -> Result<Config> {
    let read = || anyhow::Ok(Config::from_json(&fs::read_to_string(path)?)?);
    read().with_context(|| path.display().to_string())
}

fn tiers(plan: &Plan) -> Table {
    let cell = |bytes: u64| if bytes == 0 { "-".to_owned() } else { with_unit(bytes as f64, "B") };
    let mut table = Table::new(["tier", "budget", "dense", "KV cache", "working", "experts", "total"]);
    for (name, tier) in plan.gpu.map(|tier| ("GPU", tier)).into_iter().chain([("RAM", plan.ram)]) {
        let Tier { budget, dense, cache, working, experts, .. } = tier;
        let sizes = [budget, dense, cache, working, experts, tier.total()].map(cell);
        table.row([name.to_owned()].into_iter().chain(sizes));
    }
    table.row(["file".to_owned()].into_iter().chain([0, 0, 0, 0, plan.file_bytes, plan.file_bytes].map(cell)));
    table
}

/// The placement in a sentence, if any expert is away from the other weights.
pub(crate) fn summary(plan: &Plan) -> Option<String> {
    let gpu = plan.gpu.map(|_| format!("{} on the GPU ({}), ", plan.gpu_expert_budget_per_layer, plan.policy));
    let rest = plan
        .ram_experts_per_layer
        .map_or("the rest in RAM".into(), |count| format!("{count} in RAM, the rest read from the file"));
    plan.enabled
        .then(|| format!("Of each layer's {} experts: {}{rest}.", plan.experts_per_layer, gpu.unwrap_or_default()))
}
