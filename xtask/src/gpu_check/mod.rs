//! `cargo xtask gpu-check`: everything that needs a real GPU, as one report.

mod speed;
mod synthetic;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use neap::{Builder, Device, LogitsRequest, Precision};
use neap_cli::bench::Work;
use neap_cli::{devices, terminal};
use neap_conformance::{Group, Operands, Subject};
use neap_cpu::{CpuBackend, CpuOptions, InstructionSet};
use neap_wgpu::{Adapter, Choice, Gpu, Options};

use self::synthetic::Weights;
use crate::parity::{self, Setup};

/// Check and time a GPU, and print a report to attach to a bug
#[derive(clap::Args)]
pub struct Args {
    /// The GPU, as `neap devices` numbers them
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpu: usize,
    /// Run only this part. It may be given more than once
    #[arg(long, value_enum, value_name = "PART")]
    only: Vec<Part>,
    /// The parity cases, for a binary that was built on another machine [default: tests/fixtures/parity]
    #[arg(long, value_name = "DIR")]
    cases: Option<PathBuf>,
    /// Layers of the timed model [default: all 20 or as many as fit, and 2 on a software adapter]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=synthetic::LAYERS as i64))]
    layers: Option<u32>,
    #[command(flatten)]
    work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// The op suite on each of the CPU's instruction sets
    Cpu,
    /// The op suite on the GPU's baseline and fast paths
    Conformance,
    /// The parity fixtures, in exact mode
    Parity,
    /// A 2-layer mini with the real vocabulary, against the CPU
    Mini,
    /// The time, transfers and profile of a step
    Speed,
}

/// Runs the task. A part that fails doesn't stop the others.
pub fn run(args: &Args) -> Result<()> {
    let (adapter, started) = (Choice::Index(args.gpu).find()?, Instant::now());
    let (version, os, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    terminal::print(format!("neap {version} on {os} {arch}, checking gpu:{}\n", args.gpu))?;
    devices::run(&devices::Args::default())?;
    let (device, mut failed) = (Device::NumberedGpu(args.gpu), Vec::new());
    for part in Part::value_variants().iter().filter(|part| args.only.is_empty() || args.only.contains(part)) {
        terminal::print(format!("\n== [{} s] {part:?}", started.elapsed().as_secs()))?;
        let outcome = match part {
            Part::Cpu => cpu_conformance(),
            Part::Conformance => gpu_conformance(&adapter),
            Part::Parity => parity::report(
                &args.cases.clone().unwrap_or_else(parity::fixtures),
                Setup { precision: Precision::Exact, device, placement: parity::Placement::default() },
            ),
            Part::Mini => {
                [Weights::Q4KM, Weights::Bf16].into_iter().try_for_each(|weights| compare_mini(device, weights))
            }
            Part::Speed => speed::report(&adapter, args.layers.map(|layers| layers as usize), args.work),
        };
        if let Err(error) = outcome {
            terminal::print(format!("FAILED: {error:#}"))?;
            failed.push(part);
        }
    }
    ensure!(failed.is_empty(), "these parts failed: {failed:?}");
    terminal::print(format!("\n== [{} s] Everything passed.", started.elapsed().as_secs()))
}

fn cpu_conformance() -> Result<()> {
    let open = |set| CpuBackend::new(CpuOptions { instruction_set: Some(set), ..CpuOptions::default() });
    let cpus = InstructionSet::available().into_iter().map(|set| Ok((open(set)?, Operands::Integers)));
    conformance(&cpus.collect::<Result<Vec<_>>>()?)
}

fn gpu_conformance(adapter: &Adapter) -> Result<()> {
    let mut gpus = Vec::new();
    for paths in adapter.fast_paths.tiers() {
        let gpu = Gpu::with_options(adapter.clone(), Options { fast_paths: Some(paths), ..Options::default() })?;
        gpus.push((gpu, if paths.matrix_side.is_some() { Operands::Halves } else { Operands::Integers }));
    }
    conformance(&gpus)?;
    let in_use = gpus.last().map(|(best, _)| best.fast_paths());
    ensure!(in_use == Some(adapter.fast_paths), "cooperative matrices failed their self-check, and are not used");
    Ok(())
}

fn conformance(subjects: &[impl Subject]) -> Result<()> {
    let mut failures = 0;
    for (backend, operands) in subjects.iter().map(Subject::parts) {
        let (mut cases, mut failed, mut worst) = (0, 0, 0.0_f64);
        for group in Group::REQUIRED.into_iter().chain([Group::IndependentRows]) {
            let report = neap_conformance::run_with(backend, operands, group);
            (cases, failed, worst) = (cases + report.cases, failed + report.failures.len(), worst.max(report.worst));
            if !report.passed() {
                terminal::print(report)?;
            }
        }
        let (name, passed) = (backend.description(), cases - failed);
        terminal::print(format!("{name}: {passed} of {cases} cases pass, worst error {worst:.2} of its bound"))?;
        failures += failed;
    }
    ensure!(failures == 0, "{failures} cases failed");
    Ok(())
}

/// Holds the GPU's logits to the CPU's, by the parity fixtures' rule.
fn compare_mini(device: Device, weights: Weights) -> Result<()> {
    let logits = |device| -> Result<Vec<f32>> {
        let model =
            Builder::from_checkpoint(synthetic::mini(2, weights)?).precision(Precision::Exact).device(device).load()?;
        let request = LogitsRequest::new([0, 157_183, 156_895, 65_536, 12_345, 99_999]);
        Ok(model.logits(&[request])?.iter().flat_map(|logits| logits.rows().flatten()).copied().collect())
    };
    let (expected, actual) = (logits(Device::Cpu)?, logits(device)?);
    // Unlike `f32::max`, this order lets a NaN win.
    let largest =
        |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(f32::NAN);
    let error = largest(&mut expected.iter().zip(&actual).map(|(a, b)| a - b)) / largest(&mut expected.iter().copied());
    terminal::print(format!("{weights:?}: the largest difference is {error:.1e} of the largest logit"))?;
    ensure!(error <= 1e-4, "the limit is 1e-4");
    Ok(())
}
