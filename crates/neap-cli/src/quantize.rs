//! `neap quantize`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use neap::errors::CheckpointError;
use neap::{Checkpoint, Mix, QuantizeOptions};

use crate::terminal::{self, QuietExit, with_unit};

/// What shells report for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Convert a model to a quantised GGUF file
#[derive(clap::Args)]
pub struct Args {
    /// A safetensors folder or any file in it, a GGUF file, or a name on Hugging Face
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.gguf")]
    output: PathBuf,
    /// q4_k_m, q5_k_m, q6_k, q8_0 or q4_0
    #[arg(long = "type", value_name = "TYPE", default_value_t = Mix::Q4_K_M)]
    mix: Mix,
    /// Replace OUT.gguf if it exists
    #[arg(short, long)]
    force: bool,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

pub fn run(args: &Args) -> Result<()> {
    let output = args.output.display();
    let is_gguf = args.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    ensure!(is_gguf, "the output {output} must be a file whose name ends in .gguf");
    let checkpoint = Checkpoint::open(crate::pull::locate(&args.input)?)?;
    if let (Ok(from), Ok(to)) = (checkpoint.weights().path().canonicalize(), args.output.canonicalize()) {
        ensure!(from != to, "the output {output} is also the input");
    }
    if checkpoint.summary(None)?.is_quantised() {
        terminal::note("note: the input is already quantised, so its rounding error is added to the new one");
    }

    let cancel = Arc::new(AtomicBool::new(false));
    for &signal in signal_hook::consts::TERM_SIGNALS {
        signal_hook::flag::register(signal, Arc::clone(&cancel))?;
    }
    let options = QuantizeOptions {
        overwrite: args.force,
        threads: args.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
        cancel: Some(&cancel),
        ..QuantizeOptions::new(args.mix)
    };
    let style = ProgressStyle::with_template("{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let written = neap::quantize(&checkpoint, &args.output, &options, |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    });
    bar.finish_and_clear();
    match written {
        Ok(bytes) => terminal::print(format!("Wrote {output}: {} in {}", with_unit(bytes as f64, "B"), args.mix)),
        Err(error @ CheckpointError::Exists { .. }) => bail!("{error}: pass --force to replace it"),
        Err(CheckpointError::Cancelled) => {
            terminal::note("Interrupted. Nothing was written.");
            Err(QuietExit(INTERRUPTED).into())
        }
        Err(error) => Err(error.into()),
    }
}
