//! `neap devices`.

use anyhow::Result;
use serde::Serialize;

use crate::terminal::{self, Table, with_unit};

/// List the GPUs, with their memory and features
#[derive(clap::Args, Default)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Gpu {
    device: String,
    name: String,
    kind: String,
    api: &'static str,
    driver: String,
    total_bytes: Option<u64>,
    free_bytes: Option<u64>,
    binding_limit_bytes: u64,
    features: String,
}

#[cfg(feature = "wgpu")]
fn gpus() -> Vec<Gpu> {
    let describe = |(index, adapter): (usize, neap::gpu::Adapter)| {
        let memory = adapter.memory();
        Gpu {
            device: neap::Device::NumberedGpu(index).to_string(),
            kind: adapter.kind.to_string(),
            api: adapter.api,
            total_bytes: memory.map(|memory| memory.total),
            free_bytes: memory.map(|memory| memory.free),
            binding_limit_bytes: adapter.binding_limit,
            features: adapter.fast_paths.to_string(),
            name: adapter.name,
            driver: adapter.driver,
        }
    };
    neap::gpu::adapters().into_iter().enumerate().map(describe).collect()
}

#[cfg(not(feature = "wgpu"))]
fn gpus() -> Vec<Gpu> {
    terminal::note("note: neap was built without its `wgpu` feature, so it can use no GPU");
    Vec::new()
}

/// Prints the list.
pub fn run(args: &Args) -> Result<()> {
    let gpus = gpus();
    let auto = gpus.first().filter(|gpu| gpu.kind != "software").map_or("cpu", |gpu| &gpu.device);
    if args.json {
        return terminal::print_json(&serde_json::json!({ "auto": auto, "gpus": gpus }));
    }
    let mut table = Table::new(["device", "name", "kind", "memory", "free", "features", "driver"]);
    let size = |bytes: Option<u64>| bytes.map_or("-".into(), |bytes| with_unit(bytes as f64, "B"));
    for Gpu { device, name, kind, api, driver, total_bytes, free_bytes, features, .. } in &gpus {
        table.row([device, name, kind, &size(*total_bytes), &size(*free_bytes), features, &format!("{api}, {driver}")]);
    }
    let list = if gpus.is_empty() { "No GPU was found.".into() } else { table.to_string() };
    terminal::print(format!("{list}\n\n--device auto takes {auto}."))
}
