//! A request's body, as work for the scheduler and a form for the reply.

use neap::{Job, Options, Request, Scheduler};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::{Fields, read};
use super::{Endpoint, prompts};
use crate::failure::{Failure, Result};

// These bound the memory of a pass, and the steps of a block.
const MAX_BLOCK_LENGTH: usize = 256;
const MAX_BLOCK_STEPS: usize = 1000;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
const MAX_TOP_LOGPROBS: usize = 20;

/// Fields that can't change an answer.
const IGNORED: [&str; 9] = [
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prediction",
];

/// How the client wants its answers.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub endpoint: Endpoint,
    pub is_streamed: bool,
    pub streams_usage: bool,
    pub has_logprobs: bool,
    pub has_token_ids: bool,
    pub max_tool_calls: usize,
    pub choices_per_prompt: usize,
}

#[derive(Default, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// Checks `body`, and queues a job for each choice.
pub(super) fn submit(scheduler: &Scheduler, endpoint: Endpoint, body: &[u8]) -> Result<(Form, Vec<Job>)> {
    let mut fields = Fields::parse(body)?;
    fields.ignore(&IGNORED);
    refuse_unsupported(&mut fields)?;
    let (length_name, gen_length) = length_limit(&mut fields)?;
    let mut shared = Request::new(Vec::<u32>::new()).options(Options { gen_length, ..options(&mut fields)? });
    shared.decoder = fields.named("decoder")?;
    shared.stop = stops(&mut fields)?;
    shared.end_ids = fields.flag("ignore_eos")?.then(Vec::new);

    let (prompts, logprobs) = match endpoint {
        Endpoint::Chat => {
            shared.tools = prompts::tools(&mut fields)?;
            (vec![prompts::messages(&mut fields)?], chat_logprobs(&mut fields)?)
        }
        Endpoint::Text => (prompts::prompts(&mut fields)?, fields.at_most("logprobs", MAX_TOP_LOGPROBS)?),
    };
    let stream_options: StreamOptions = fields.take("stream_options")?.unwrap_or_default();
    let form = Form {
        endpoint,
        is_streamed: fields.flag("stream")?,
        streams_usage: stream_options.include_usage == Some(true),
        has_logprobs: logprobs.is_some(),
        has_token_ids: fields.flag("return_token_ids")? || scheduler.model().tokenizer().is_none(),
        max_tool_calls: if fields.take("parallel_tool_calls")? == Some(false) { 1 } else { usize::MAX },
        choices_per_prompt: fields.take("n")?.unwrap_or(1),
    };
    if let Some(top) = logprobs {
        shared = shared.logprobs(top);
    }
    match (fields.flag("trace")?, form.is_streamed) {
        (true, true) => shared = shared.trace(),
        (true, false) => return Err(Failure::invalid("trace", "needs stream to be true")),
        (false, _) => {}
    }
    fields.finish()?;

    let (choices, most) = (form.choices_per_prompt.saturating_mul(prompts.len()), scheduler.capacity());
    if !(1..=most).contains(&choices) {
        return Err(Failure::invalid("n", format!("times the prompts is {choices}, but must be from 1 to {most}")));
    }
    let requests = (0..choices).map(|at| {
        let mut request = shared.clone();
        request.prompt = prompts[at / form.choices_per_prompt].clone();
        request.options.seed = shared.options.seed.map(|seed| seed.wrapping_add((at % form.choices_per_prompt) as u64));
        request
    });
    let jobs =
        scheduler.submit_all(requests).map_err(|error| Failure::from(error).renamed("gen_length", length_name))?;
    Ok((form, jobs))
}

fn refuse_unsupported(fields: &mut Fields) -> Result<()> {
    let neutral = [
        ("frequency_penalty", json!(0)),
        ("presence_penalty", json!(0)),
        ("repetition_penalty", json!(1)),
        ("min_p", json!(0)),
        ("logit_bias", json!({})),
        ("response_format", json!({"type": "text"})),
        ("modalities", json!(["text"])),
        ("best_of", json!(1)),
        ("echo", json!(false)),
        ("suffix", json!("")),
    ];
    neutral.iter().try_for_each(|(name, value)| fields.neutral(name, value))
}

/// The limit, and which of its three names the request used. The newest name wins.
fn length_limit(fields: &mut Fields) -> Result<(&'static str, Option<usize>)> {
    let mut limit = ("max_tokens", None);
    for name in ["gen_length", "max_tokens", "max_completion_tokens"] {
        if let Some(length) = fields.take(name)? {
            limit = (name, Some(length));
        }
    }
    Ok(limit)
}

fn options(fields: &mut Fields) -> Result<Options> {
    let seed = fields.take::<Value>("seed")?.map(|seed| match seed.as_i64() {
        Some(seed) => Ok(seed.cast_unsigned()),
        None => read("seed", seed),
    });
    Ok(Options {
        gen_length: None,
        block_length: fields.at_most("block_length", MAX_BLOCK_LENGTH)?,
        threshold: fields.take("threshold")?,
        steps: fields.take("steps")?,
        minimal_topk: fields.take("minimal_topk")?,
        editing_threshold: fields.take("editing_threshold")?,
        max_post_steps: fields.at_most("max_post_steps", MAX_BLOCK_STEPS)?,
        num_to_transfer: fields.take("num_to_transfer")?,
        preset: fields.named("preset")?,
        max_steps_per_block: fields.at_most("max_steps_per_block", MAX_BLOCK_STEPS)?,
        temperature: fields.take("temperature")?,
        top_k: fields.take("top_k")?,
        top_p: fields.take("top_p")?,
        seed: seed.transpose()?,
    })
}

fn stops(fields: &mut Fields) -> Result<Vec<String>> {
    let stops: Vec<String> = match fields.take("stop")? {
        None => Vec::new(),
        Some(Value::String(stop)) => vec![stop],
        Some(list) => read("stop", list)?,
    };
    if stops.len() > MAX_STOPS || stops.iter().any(|stop| !(1..=MAX_STOP_BYTES).contains(&stop.len())) {
        return Err(Failure::invalid(
            "stop",
            format!("must be at most {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes"),
        ));
    }
    Ok(stops)
}

fn chat_logprobs(fields: &mut Fields) -> Result<Option<usize>> {
    match (fields.flag("logprobs")?, fields.at_most("top_logprobs", MAX_TOP_LOGPROBS)?.unwrap_or(0)) {
        (false, 1..) => Err(Failure::invalid("top_logprobs", "needs logprobs to be true")),
        (is_wanted, top) => Ok(is_wanted.then_some(top)),
    }
}
