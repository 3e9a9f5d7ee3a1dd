//! `neap run`.

mod args;
mod view;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use neap::{Answer, FinishReason, Model, Stats, Update};
use serde_json::{Value, json};

use crate::model::ModelArgs;
use crate::terminal::{self, milliseconds};
pub use args::{Args, Decoding};
pub use view::View;

/// The toy would otherwise finish before one frame could be seen.
const TOY_STEP_DELAY_MS: u64 = 100;

pub fn run(args: Args, started: Instant) -> Result<()> {
    let request = args.request()?;
    args.decoding.note_idle_flags();
    let loading = Instant::now();
    let model = args.model.load(false)?;
    let load = loading.elapsed();
    let mut stream = model.stream(request)?;
    if let Some(path) = &args.trace_routing {
        // A trace never replaces a file, which could be the model's.
        model
            .experts()
            .trace_routing(File::create_new(path).with_context(|| format!("--trace-routing {}", path.display()))?);
    }
    if args.json {
        let steps = stream.by_ref().map(|update| Ok(step_json(&update?))).collect::<Result<Vec<_>>>()?;
        return print_json(&model, &stream.finish()?, &steps, load, started.elapsed());
    }

    let answer = View::new(model.tokenizer(), step_delay(args.step_delay, &args.model)).show(stream)?;
    if io::stdout().is_terminal() {
        let speed = speed(answer.tokens.len(), answer.stats);
        let seed = if args.decoding.samples() { format!(", seed {}", answer.seed) } else { String::new() };
        terminal::note(format!("\n{speed} on {}{seed}", model.device_description()));
        if answer.finish_reason == FinishReason::Length {
            terminal::note("The answer was cut at its length limit: see --gen-length and --context.");
        }
    }
    Ok(())
}

/// The pause that `--step-delay` asks for.
pub fn step_delay(flag: Option<u64>, model: &ModelArgs) -> Duration {
    Duration::from_millis(flag.unwrap_or(if model.is_toy() { TOY_STEP_DELAY_MS } else { 0 }))
}

/// Such as `40 tokens in 12 steps, 9.5 tokens/s`.
pub fn speed(tokens: usize, Stats { steps, decode, .. }: Stats) -> String {
    let plural = |count| if count == 1 { "" } else { "s" };
    let rate = if tokens == 0 { 0.0 } else { tokens as f64 / decode.as_secs_f64() };
    format!("{tokens} token{} in {steps} step{}, {rate:.1} tokens/s", plural(tokens), plural(steps))
}

fn step_json(Update { draft, stats, .. }: &Update) -> Value {
    json!({
        "block": draft.block,
        "step": draft.step,
        "elapsed_ms": milliseconds(stats.elapsed),
        "active_tokens": draft.masks,
        "transferred_tokens": draft.filled,
        "offload_stats": stats.offload,
    })
}

fn print_json(model: &Model, answer: &Answer, steps: &[Value], load: Duration, total: Duration) -> Result<()> {
    let stats = answer.stats;
    terminal::print_json(&json!({
        "text": answer.text,
        "tokens": answer.tokens,
        "finish_reason": answer.finish_reason.to_string(),
        "steps": stats.steps,
        "prompt_tokens": stats.prompt_tokens,
        "seed": answer.seed,
        "timings": {
            "load_ms": milliseconds(load),
            "prefill_ms": milliseconds(stats.prefill),
            "decode_ms": milliseconds(stats.decode),
            "total_ms": milliseconds(total),
        },
        "offload_plan": model.plan(),
        "offload_stats": stats.offload,
        "step_stats": steps,
    }))
}
