//! Times a step of the synthetic mini, through the path that generation uses.

use std::time::Instant;

use anyhow::{Context, Result};
use neap::DEFAULT_BLOCK_LENGTH as BLOCK;
use neap_cli::bench::{Work, costs, median, profile_table};
use neap_cli::terminal::{self, Table, milliseconds, with_unit};
use neap_conformance::Backend;
use neap_engine::{Engine, EngineOptions};
use neap_wgpu::{Adapter, AdapterKind, Gpu, Options};

use super::synthetic::{LAYERS, Weights, mini};

/// What is left for the cache and working memory when the layers are chosen to fit.
const SPARE_BYTES: u64 = 600 << 20;

pub fn report(adapter: &Adapter, layers: Option<usize>, work: Work) -> Result<()> {
    let (gpu, checkpoint) = (Gpu::with_options(adapter.clone(), Options::default())?, mini(LAYERS, Weights::Q4KM)?);
    let free = adapter.memory().map_or(u64::MAX, |memory| memory.free);
    let fits = |&layers: &usize| {
        checkpoint.graph(Some(layers)).is_ok_and(|graph| Gpu::weight_bytes(&graph) + SPARE_BYTES <= free)
    };
    let most = if adapter.kind == AdapterKind::Software { 2 } else { LAYERS };
    let layers = layers.or_else(|| (1..=most).rfind(fits)).context("not even one layer fits")?;
    let graph = checkpoint.graph(Some(layers))?;

    let Work { prefix, masked, runs } = work;
    let mut random = fastrand::Rng::with_seed(1);
    let mut tokens = |count: usize| random.choose_multiple(0..150_000, count);
    for profile in [false, true] {
        let mut options = EngineOptions::new(checkpoint.config().context);
        options.compile.profile = profile;
        let (engine, load_ms) = timed(|| Engine::new(&gpu, &graph, options))?;
        if !profile {
            // A driver may finish compiling a kernel only when it first runs.
            engine.prefill(&[], BLOCK)?.step(&tokens(BLOCK), 1)?;
        }
        let cached = tokens(prefix as usize);
        let (mut prefilled, prefill_ms) = timed(|| engine.prefill(&cached, BLOCK))?;
        engine.take_profile();
        let (mut times, mut last) = (Vec::new(), gpu.counters());
        for _ in 0..runs {
            let (block, before) = (tokens(BLOCK), gpu.counters());
            times.push(timed(|| prefilled.step(&block, masked as usize))?.1);
            last = gpu.counters() - before;
        }
        if profile {
            let costs = costs(engine.take_profile(), runs);
            let bytes = with_unit(costs.iter().map(|cost| cost.bytes).sum(), "B");
            terminal::print(format!(
                "\n{}\n\nA step reads {bytes} of weights and cache.",
                profile_table("mean step", &costs)
            ))?;
            continue;
        }
        let weights = with_unit(Gpu::weight_bytes(&graph) as f64, "B");
        terminal::print(format!(
            "{}\nQ4_K_M mini, {layers} layers ({weights}), {prefix} cached tokens, {masked} masked rows, {runs} runs\n",
            gpu.description()
        ))?;
        let mut table = Table::default();
        for (name, time) in
            [("load_ms", load_ms), ("prefill_ms", prefill_ms), ("step_ms", median(times).unwrap_or(f64::NAN))]
        {
            table.row([name, &format!("{time:.2}")]);
        }
        let counts = [
            ("submits", last.submits),
            ("dispatches", last.dispatches),
            ("bytes uploaded", last.uploaded_bytes),
            ("bytes read back", last.read_back_bytes),
            ("allocations", last.allocations),
            ("compilations", last.compilations),
        ];
        counts.iter().for_each(|(name, count)| table.row([format!("{name} in the last step"), count.to_string()]));
        terminal::print(table)?;
    }
    if adapter.kind == AdapterKind::Software {
        terminal::print("This is a software adapter, so its times say nothing about a GPU's.")?;
    }
    Ok(())
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64), E> {
    let started = Instant::now();
    work().map(|result| (result, milliseconds(started.elapsed())))
}
