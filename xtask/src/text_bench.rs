//! `cargo xtask text-bench`: what neap adds to the `tokenizers` crate, over a megabyte of text.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use neap::{Builder, Device, Message, Prompt};
use neap_cli::bench::median;
use neap_cli::terminal::{self, Table, milliseconds};

const BYTES: usize = 1_000_000;
const RUNS: usize = 9;

/// Time tokenising and templating 1 MB, beside the tokenizers crate alone
#[derive(clap::Args)]
pub struct Args {
    /// A safetensors folder with a tokenizer.json and a chat template
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The text, which is repeated or cut to 1 MB
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let read = |path: &PathBuf| fs::read_to_string(path).with_context(|| path.display().to_string());
    let model = Builder::from_path(&args.model).device(Device::Cpu).load()?;
    let alone = tokenizers::from_str(&read(&args.model.join("tokenizer.json"))?).map_err(|error| anyhow!("{error}"))?;
    let sample = read(&args.text)?;
    ensure!(!sample.is_empty(), "{} is empty", args.text.display());
    let mut text = sample.repeat(BYTES.div_ceil(sample.len()));
    text.truncate(text.floor_char_boundary(BYTES));

    let limit = time(|| {
        let mut tokens = Vec::new();
        let encoded = alone.encode_into(&text, &tokenizers::EncodeOptions::no_specials(), &mut tokens);
        encoded.map(|_| tokens.len()).map_err(|error| anyhow!("{error}"))
    })?;
    let mut table = Table::new(["input", "tokens", "ms", "times the limit"]);
    let mut add = |name: &str, (tokens, time): (usize, f64)| {
        table.row([name.to_owned(), tokens.to_string(), format!("{time:.1}"), format!("{:.2}", time / limit.1)]);
    };
    add("the tokenizers crate alone", limit);
    for (name, prompt) in [
        ("text to continue", Prompt::Completion(text.clone())),
        ("one message", conversation(&text, 1)),
        ("2,000 messages", conversation(&text, 2000)),
    ] {
        add(name, time(|| Ok(model.encode(&prompt)?.len()))?);
    }
    terminal::print(table)
}

fn conversation(text: &str, messages: usize) -> Prompt {
    let cut = |at: usize| text.floor_char_boundary(text.len() * at / messages);
    let message = |at: usize| Message::new(["user", "assistant"][at % 2], &text[cut(at)..cut(at + 1)]);
    Prompt::Messages((0..messages).map(message).collect())
}

/// The count that `encode` gives, and its median milliseconds after that first run.
fn time(encode: impl Fn() -> Result<usize>) -> Result<(usize, f64)> {
    let tokens = encode()?;
    let run = |_| {
        let started = Instant::now();
        encode().map(|_| milliseconds(started.elapsed()))
    };
    let times: Vec<_> = (0..RUNS).map(run).collect::<Result<_>>()?;
    Ok((tokens, median(times).unwrap_or(f64::NAN)))
}
