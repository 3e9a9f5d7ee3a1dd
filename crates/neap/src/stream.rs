//! A generation under way, and its result.

use neap_denoise::{Draft, FinishReason};
use neap_engine::{Generation, Stats, Step, StepStats};
use neap_text::TextStream;

use crate::Result;

/// What one denoising step brought.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Update {
    /// Text that became final in this step, often none. The pieces join to the answer's text.
    pub text: String,
    /// Tokens that became final in this step. They join to the answer's tokens.
    pub tokens: Vec<u32>,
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
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// The seed that gives this answer again.
    pub seed: u64,
    /// Its steps and timings.
    pub stats: Stats,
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
    seed: u64,
    text: String,
    token_count: usize,
    failed: bool,
}

impl Stream {
    pub(crate) fn new(generation: Generation, reader: Option<TextStream>, hidden: Vec<u32>, seed: u64) -> Self {
        Self { generation, reader, hidden, seed, text: String::new(), token_count: 0, failed: false }
    }

    /// Takes one denoising step, after any prefill that it needs. Returns `None` once the answer has ended.
    pub fn step(&mut self) -> Result<Option<Update>> {
        Ok(self.generation.step()?.map(|step| self.absorb(step)))
    }

    /// Takes whatever steps remain, and returns the whole answer.
    pub fn finish(mut self) -> Result<Answer> {
        loop {
            if let Some(finish_reason) = self.finish_reason() {
                let (tokens, stats) = (self.tokens().to_vec(), self.stats());
                return Ok(Answer { text: self.text, tokens, finish_reason, seed: self.seed, stats });
            }
            self.step()?;
        }
    }

    /// The prompt's token ids.
    pub fn prompt(&self) -> &[u32] {
        self.generation.decoder().prompt()
    }

    /// The final text so far.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The final tokens so far.
    pub fn tokens(&self) -> &[u32] {
        &self.generation.tokens()[..self.token_count]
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
    pub(crate) fn absorb(&mut self, Step { draft, stats, .. }: Step) -> Update {
        let (first_token, first_byte) = (self.token_count, self.text.len());
        while let Some(&token) = self.generation.tokens().get(self.token_count).filter(|_| !self.is_stopped()) {
            self.token_count += 1;
            if let Some(reader) = self.reader.as_mut().filter(|_| !self.hidden.contains(&token)) {
                self.text += &reader.push(&[token]);
            }
        }
        if self.finish_reason().is_some() {
            self.generation.stop();
            self.text.extend(self.reader.as_mut().map(TextStream::finish));
        }
        let (text, tokens) = (self.text[first_byte..].to_owned(), self.tokens()[first_token..].to_vec());
        Update { text, tokens, draft, stats, finish_reason: self.finish_reason() }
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
