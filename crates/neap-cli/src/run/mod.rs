//! `neap run`.

mod args;
mod view;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use neap::{Answer, FinishReason};
use serde_json::json;

use crate::terminal::{self, milliseconds};
pub use args::Args;
use view::View;

/// The toy would otherwise finish before one frame could be seen.
const TOY_STEP_DELAY_MS: u64 = 100;

pub fn run(args: Args, started: Instant) -> Result<()> {
    let request = args.request()?;
    let samples = request.options.temperature.is_some_and(|temperature| temperature > 0.0);
    if !samples && (request.options.top_k.is_some() || request.options.top_p.is_some()) {
        terminal::note("note: --top-k and --top-p have no effect without a --temperature above 0");
    }
    let loading = Instant::now();
    let model = args.model.load(false)?;
    let load = loading.elapsed();
    let stream = model.stream(request)?;
    if args.json {
        return print_json(&stream.finish()?, load, started.elapsed());
    }

    let delay = args.step_delay.unwrap_or(if args.model.is_toy() { TOY_STEP_DELAY_MS } else { 0 });
    let answer = View::new(model.tokenizer(), Duration::from_millis(delay)).show(stream)?;
    if io::stdout().is_terminal() {
        let (tokens, steps) = (answer.tokens.len(), answer.stats.steps);
        let seconds = answer.stats.decode.as_secs_f64();
        let seed = if samples { format!(", seed {}", answer.seed) } else { String::new() };
        let plural = |count| if count == 1 { "" } else { "s" };
        terminal::note(format!(
            "\n{tokens} token{} in {steps} step{}, {:.1} tokens/s on {}{seed}",
            plural(tokens),
            plural(steps),
            tokens as f64 / seconds,
            model.device_description(),
        ));
        if answer.finish_reason == FinishReason::Length {
            terminal::note("The answer was cut at its length limit: see --gen-length and --context.");
        }
    }
    Ok(())
}

fn print_json(answer: &Answer, load: Duration, total: Duration) -> Result<()> {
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
    }))
}
