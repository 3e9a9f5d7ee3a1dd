//! A generation under way, and its result.

use neap_denoise::{Draft, FinishReason};
use neap_engine::{Generation, Logprob, Stats, Step, StepStats, Trace};
use neap_text::{TextStream, ToolCall, ToolCallReader};

use crate::Result;

/// What one denoising step brought.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// Text that became final in this step, often none. The pieces join to the answer's text.
    pub text: String,
    /// Tokens that became final in this step. They join to the answer's tokens.
    pub tokens: Vec<u32>,
    /// One for each of `tokens`, if the request [asked](crate::Request::logprobs).
    pub logprobs: Vec<Logprob>,
    /// The calls that this step completed, if the request has tools. They are not in the text.
    pub tool_calls: Vec<ToolCall>,
    /// What the step wrote and which experts it used, if the request [asked](crate::Request::trace).
    pub trace: Option<Trace>,
    /// The active block before and after the step, with its candidates and confidences. Later steps may change it.
    pub draft: Draft,
    /// What the step cost.
    pub stats: StepStats,
    /// Why the answer ended, on its last step.
    pub finish_reason: Option<FinishReason>,
}

/// A whole answer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// The text, without special tokens and up to the first stop string. It is empty if the model has no tokenizer.
    pub text: String,
    /// The generated ids, without the end token. A stop string's own tokens are the last ones.
    pub tokens: Vec<u32>,
    /// One for each of `tokens`, if the request [asked](crate::Request::logprobs).
    pub logprobs: Vec<Logprob>,
    /// The calls that the model made, if the request has tools. They are not in the text.
    pub tool_calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// The seed that gives this answer again.
    pub seed: u64,
    /// Its steps and timings.
    pub stats: Stats,
}

impl Answer {
    /// Adds a step, after which the cost is `stats`.
    pub(crate) fn extend(&mut self, update: &Update, stats: Stats) {
        self.text += &update.text;
        self.tokens.extend(&update.tokens);
        self.logprobs.extend_from_slice(&update.logprobs);
        self.tool_calls.extend_from_slice(&update.tool_calls);
        self.finish_reason = update.finish_reason.unwrap_or(self.finish_reason);
        self.stats = stats;
    }
}

/// A generation that the caller steps, by [`step`](Self::step) or as an iterator. Nothing runs between steps, and
/// dropping it cancels it. It keeps its model alive, and can move to another thread.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is stepped"]
pub struct Stream {
    pub(crate) generation: Generation,
    /// Absent when the model has no tokenizer.
    reader: Option<TextStream>,
    /// Ends of turn and of text, which never show even where they don't end the answer.
    hidden: Vec<u32>,
    /// Present when the request has tools.
    calls: Option<ToolCallReader>,
    /// So far. Its finish reason means nothing until the last step.
    pub(crate) answer: Answer,
    failed: bool,
}

impl Stream {
    pub(crate) fn new(generation: Generation, reader: Option<TextStream>, hidden: Vec<u32>, seed: u64) -> Self {
        let answer = Answer {
            text: String::new(),
            tokens: Vec::new(),
            logprobs: Vec::new(),
            tool_calls: Vec::new(),
            finish_reason: FinishReason::Length,
            seed,
            stats: generation.stats(),
        };
        Self { generation, reader, hidden, calls: None, answer, failed: false }
    }

    pub(crate) fn reading_tool_calls(self) -> Self {
        let reader = self.reader.map(|reader| reader.showing(&ToolCallReader::MARKERS));
        Self { reader, calls: Some(ToolCallReader::default()), ..self }
    }

    /// Takes one denoising step, after any prefill that it needs. Returns `None` once the answer has ended.
    pub fn step(&mut self) -> Result<Option<Update>> {
        Ok(self.generation.step()?.map(|step| self.absorb(step)))
    }

    /// Takes one step that refreshes the GPU's experts whatever the interval (`true`), or that moves none (`false`).
    pub fn step_with_refresh(&mut self, refresh: bool) -> Result<Option<Update>> {
        self.generation.set_refresh(Some(refresh));
        let update = self.step();
        self.generation.set_refresh(None);
        update
    }

    /// Takes whatever steps remain, and returns the whole answer.
    pub fn finish(mut self) -> Result<Answer> {
        while self.step()?.is_some() {}
        Ok(self.answer)
    }

    /// Ends the answer here. Unlike dropping the stream, this leaves its finished blocks for later requests to reuse.
    pub fn stop(mut self) {
        self.generation.stop();
    }

    /// The prompt's token ids.
    pub fn prompt(&self) -> &[u32] {
        self.generation.decoder().prompt()
    }

    /// The final text so far.
    pub fn text(&self) -> &str {
        &self.answer.text
    }

    /// The final tokens so far.
    pub fn tokens(&self) -> &[u32] {
        &self.answer.tokens
    }

    /// The tokens that end this answer.
    pub fn end_ids(&self) -> &[u32] {
        &self.generation.decoder().ids().end
    }

    /// The length limit in use.
    pub fn gen_length(&self) -> usize {
        self.generation.decoder().gen_length()
    }

    /// Why the answer ended, once it has.
    pub fn finish_reason(&self) -> Option<FinishReason> {
        if self.is_stopped() { Some(FinishReason::Stop) } else { self.generation.finish_reason() }
    }

    /// The steps and timings so far.
    pub fn stats(&self) -> Stats {
        self.generation.stats()
    }

    fn is_stopped(&self) -> bool {
        self.reader.as_ref().is_some_and(TextStream::is_stopped)
    }

    /// Reads the tokens that `step` made final, as far as a stop string.
    pub(crate) fn absorb(&mut self, Step { draft, stats, trace, .. }: Step) -> Update {
        let (first, mut tokens, mut text) = (self.answer.tokens.len(), Vec::new(), String::new());
        while let Some(&token) = self.generation.tokens().get(first + tokens.len()).filter(|_| !self.is_stopped()) {
            tokens.push(token);
            if let Some(reader) = self.reader.as_mut().filter(|_| !self.hidden.contains(&token)) {
                text += &reader.push(&[token]);
            }
        }
        let finish_reason = self.finish_reason();
        if finish_reason.is_some() {
            self.generation.stop();
            text.extend(self.reader.as_mut().map(TextStream::finish));
        }
        let mut tool_calls = Vec::new();
        if let Some(calls) = &mut self.calls {
            (text, tool_calls) = calls.push(&text);
            text.extend(finish_reason.map(|_| calls.finish()));
        }
        let logprobs = self.generation.logprobs().get(first..first + tokens.len()).unwrap_or_default().to_vec();
        let finish_reason = self.finish_reason();
        let update = Update { text, tokens, logprobs, tool_calls, trace, draft, stats, finish_reason };
        self.answer.extend(&update, self.stats());
        update
    }
}

/// An error is the last item.
impl Iterator for Stream {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        self.step().inspect_err(|_| self.failed = true).transpose()
    }
}
