//! One answer's steps, as pieces of a reply.

use std::sync::Arc;
use std::time::Instant;

use futures_util::Stream;
use neap::{FinishReason, Job, Logprob, Stats, ToolCall, Update};
use serde_json::{Value, json};

use super::order::Form;
use crate::failure::Result;
use crate::feed;
use crate::routes::App;

/// What one step adds to a choice, or several steps together.
#[derive(Default)]
pub(super) struct Piece {
    pub index: usize,
    pub text: String,
    pub tokens: Vec<u32>,
    pub logprobs: Vec<Logprob>,
    /// The characters in the choice's earlier tokens, if there are logprobs.
    pub offset: usize,
    /// Each with its index in the choice.
    pub tool_calls: Vec<(usize, Value)>,
    pub finish_reason: Option<&'static str>,
    pub step: Option<Value>,
    pub stats: Stats,
}

impl Piece {
    pub fn append(&mut self, next: Self) {
        self.text += &next.text;
        self.tokens.extend(next.tokens);
        self.logprobs.extend(next.logprobs);
        self.tool_calls.extend(next.tool_calls);
        self.finish_reason = next.finish_reason;
    }
}

pub(super) struct Choice {
    app: Arc<App>,
    form: Form,
    arrived: Instant,
    index: usize,
    job: Job,
    tool_calls: usize,
    offset: usize,
    carried: Vec<u8>,
}

impl Choice {
    pub fn new(app: Arc<App>, form: Form, arrived: Instant, index: usize, job: Job) -> Self {
        Self { app, form, arrived, index, job, tool_calls: 0, offset: 0, carried: Vec::new() }
    }

    pub fn pieces(self) -> impl Stream<Item = Result<Piece>> + Send + Unpin {
        Box::pin(futures_util::stream::unfold(self, |mut choice| async move {
            let update = choice.job.update().await?.inspect_err(|_| choice.app.health.doubt());
            Some((update.map(|update| choice.read(update)).map_err(Into::into), choice))
        }))
    }

    fn read(&mut self, update: Update) -> Piece {
        let (model, stats, offset) = (self.app.scheduler.model(), self.job.stats(), self.offset);
        if stats.steps == 1 {
            self.app.metrics.time_first_step(self.arrived.elapsed());
        }
        if update.finish_reason.is_some() {
            self.app.metrics.time_answer(self.arrived.elapsed());
        }
        if self.form.has_logprobs {
            self.offset += update.tokens.iter().map(|&token| characters(&feed::spell(model, token))).sum::<usize>();
        }
        let indices = self.tool_calls..self.form.max_tool_calls;
        let tool_calls: Vec<_> = indices.zip(update.tool_calls.iter().map(describe)).collect();
        self.tool_calls += tool_calls.len();
        let finish_reason = update.finish_reason.map(|reason| match reason {
            FinishReason::Stop if self.tool_calls > 0 => "tool_calls",
            FinishReason::Stop => "stop",
            FinishReason::Length => "length",
        });
        let step = update.trace.as_ref().map(|trace| feed::step(model, &self.job, &update, trace, &mut self.carried));
        let Update { text, tokens, logprobs, .. } = update;
        Piece { index: self.index, text, tokens, logprobs, offset, tool_calls, finish_reason, step, stats }
    }
}

/// How many characters start in `bytes`.
pub(super) fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count()
}

/// A call keeps the model's own id, which its template expects back.
fn describe(call: &ToolCall) -> Value {
    let id = call.id.clone().unwrap_or_else(|| super::new_id("call_"));
    json!({"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
}
