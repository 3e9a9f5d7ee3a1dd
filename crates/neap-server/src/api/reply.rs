//! The JSON of completions and of their chunks.

use std::sync::Arc;

use neap::{Logprob, Stats};
use serde_json::{Map, Value, json};

use super::Endpoint;
use super::choice::{Piece, characters};
use super::order::Form;
use crate::feed;
use crate::routes::{App, now};

/// JSON has no infinity, and this is what OpenAI writes for it.
const LEAST_LOGPROB: f32 = -9999.0;

pub(super) struct Reply {
    app: Arc<App>,
    form: Form,
    id: String,
    created: u64,
    /// Of all choices, but with each prompt's tokens counted once.
    total: Stats,
    completion_tokens: usize,
}

impl Reply {
    pub fn new(app: Arc<App>, form: Form) -> Self {
        let id = super::new_id(if form.endpoint == Endpoint::Chat { "chatcmpl-" } else { "cmpl-" });
        Self { app, form, id, created: now(), total: Stats::default(), completion_tokens: 0 }
    }

    /// Adds a piece to the usage.
    pub fn count(&mut self, piece: &Piece) {
        self.completion_tokens += piece.tokens.len();
        if piece.finish_reason.is_some() {
            self.total.steps += piece.stats.steps;
            self.total.prefill += piece.stats.prefill;
            self.total.decode += piece.stats.decode;
            if piece.index.is_multiple_of(self.form.choices_per_prompt) {
                self.total.prompt_tokens += piece.stats.prompt_tokens;
                self.total.cached_tokens += piece.stats.cached_tokens;
            }
        }
    }

    pub fn whole(&self, choices: &[Piece]) -> Value {
        self.with_usage(choices.iter().map(|choice| self.choice(choice)).collect())
    }

    /// The chunk that opens a choice of a chat.
    pub fn first_chunk(&self, index: usize) -> Option<Value> {
        let delta = json!({"role": "assistant", "content": ""});
        let choice = json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": null});
        (self.form.endpoint == Endpoint::Chat).then(|| self.envelope(vec![choice]))
    }

    /// A chunk for what the piece adds, if anything, and one of its own for the finish reason, as clients expect.
    pub fn chunks(&self, mut piece: Piece) -> Vec<Value> {
        let (finish_reason, step) = (piece.finish_reason.take(), piece.step.take());
        let shows_tokens = (self.form.has_logprobs || self.form.has_token_ids) && !piece.tokens.is_empty();
        let mut chunks = Vec::new();
        if step.is_some() || shows_tokens || !piece.text.is_empty() || !piece.tool_calls.is_empty() {
            let mut chunk = self.envelope(vec![self.choice(&piece)]);
            if let Some(step) = step {
                chunk["step"] = step;
            }
            chunks.push(chunk);
        }
        if finish_reason.is_some() {
            chunks.push(self.envelope(vec![self.choice(&Piece {
                index: piece.index,
                finish_reason,
                ..Piece::default()
            })]));
        }
        chunks
    }

    pub fn last_chunk(&self) -> Option<Value> {
        self.form.streams_usage.then(|| self.with_usage(Vec::new()))
    }

    fn envelope(&self, choices: Vec<Value>) -> Value {
        let object = match (self.form.endpoint, self.form.is_streamed) {
            (Endpoint::Chat, false) => "chat.completion",
            (Endpoint::Chat, true) => "chat.completion.chunk",
            (Endpoint::Text, _) => "text_completion",
        };
        let mut reply =
            json!({"id": self.id, "object": object, "created": self.created, "model": self.app.config.name});
        reply["choices"] = choices.into();
        if self.form.streams_usage {
            reply["usage"] = Value::Null;
        }
        reply
    }

    fn with_usage(&self, choices: Vec<Value>) -> Value {
        let (mut reply, total) = (self.envelope(choices), self.total);
        reply["usage"] = json!({
            "prompt_tokens": total.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": total.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": total.cached_tokens},
        });
        let [prefill, decode] = [total.prefill, total.decode].map(|time| time.as_secs_f64() * 1e3);
        reply["timings"] = json!({"steps": total.steps, "prefill_ms": prefill, "decode_ms": decode});
        reply
    }

    fn choice(&self, piece: &Piece) -> Value {
        let mut choice = json!({"index": piece.index});
        match (self.form.endpoint, self.form.is_streamed) {
            (Endpoint::Chat, false) => choice["message"] = message(piece),
            (Endpoint::Chat, true) => choice["delta"] = delta(piece),
            (Endpoint::Text, _) => choice["text"] = piece.text.as_str().into(),
        }
        choice["logprobs"] = match (self.form.has_logprobs, self.form.endpoint) {
            (false, _) => Value::Null,
            (true, Endpoint::Chat) => self.chat_logprobs(piece),
            (true, Endpoint::Text) => self.text_logprobs(piece),
        };
        choice["finish_reason"] = piece.finish_reason.into();
        if self.form.has_token_ids {
            choice["token_ids"] = json!(piece.tokens);
        }
        choice
    }

    fn chat_logprobs(&self, piece: &Piece) -> Value {
        let entry = |token, logprob: f32| {
            let bytes = feed::spell(self.app.scheduler.model(), token);
            json!({"token": token_text(&bytes), "logprob": logprob.max(LEAST_LOGPROB), "bytes": bytes})
        };
        let content = piece.tokens.iter().zip(&piece.logprobs).map(|(&token, Logprob { logprob, top, .. })| {
            let mut own = entry(token, *logprob);
            own["top_logprobs"] = top.iter().map(|&(token, logprob)| entry(token, logprob)).collect();
            own
        });
        json!({"content": Vec::from_iter(content), "refusal": null})
    }

    fn text_logprobs(&self, piece: &Piece) -> Value {
        let spell = |token| feed::spell(self.app.scheduler.model(), token);
        let offsets = piece
            .tokens
            .iter()
            .scan(piece.offset, |offset, &token| Some(std::mem::replace(offset, *offset + characters(&spell(token)))));
        let top = piece.tokens.iter().zip(&piece.logprobs).map(|(&token, own)| {
            let entries = own.top.iter().copied().chain([(token, own.logprob)]);
            entries.map(|(token, logprob)| (token_text(&spell(token)), logprob.max(LEAST_LOGPROB).into())).collect()
        });
        json!({
            "tokens": Vec::from_iter(piece.tokens.iter().map(|&token| token_text(&spell(token)))),
            "token_logprobs": Vec::from_iter(piece.logprobs.iter().map(|own| own.logprob.max(LEAST_LOGPROB))),
            "top_logprobs": Vec::<Map<_, _>>::from_iter(top),
            "text_offset": Vec::from_iter(offsets),
        })
    }
}

/// Part of a character is written as OpenAI writes it: `bytes:\xe4\xbd`.
fn token_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), str::to_owned)
}

fn message(piece: &Piece) -> Value {
    let content = (piece.tool_calls.is_empty() || !piece.text.is_empty()).then_some(&piece.text);
    let mut message = json!({"role": "assistant", "content": content, "refusal": null});
    if !piece.tool_calls.is_empty() {
        message["tool_calls"] = piece.tool_calls.iter().map(|(_, call)| call.clone()).collect();
    }
    message
}

fn delta(piece: &Piece) -> Value {
    let mut delta = if piece.text.is_empty() { json!({}) } else { json!({"content": piece.text}) };
    if !piece.tool_calls.is_empty() {
        let numbered = piece.tool_calls.iter().cloned().map(|(index, mut call)| {
            call["index"] = index.into();
            call
        });
        delta["tool_calls"] = numbered.collect();
    }
    delta
}
