//! Answering requests.

use std::hash::{BuildHasher, RandomState};

use neap_denoise::{DEFAULT_BLOCK_LENGTH, DEFAULT_GEN_LENGTH, SpecialIds};
use neap_engine::{Batcher, Generation, Limits};
use neap_llada2::TokenIds;

use crate::{Answer, Error, Model, Prompt, Request, Result, Stream, Update};

/// One of a batch's requests, and where its answer goes.
struct Member<'a>(Stream, &'a mut Result<Answer>);

impl AsRef<Generation> for Member<'_> {
    fn as_ref(&self) -> &Generation {
        &self.0.generation
    }
}

impl AsMut<Generation> for Member<'_> {
    fn as_mut(&mut self) -> &mut Generation {
        &mut self.0.generation
    }
}

impl Model {
    /// Answers a request.
    pub fn generate(&self, request: impl Into<Request>) -> Result<Answer> {
        self.stream(request)?.finish()
    }

    /// Checks a request, and returns it ready to be stepped.
    pub fn stream(&self, request: impl Into<Request>) -> Result<Stream> {
        self.stream_within(request.into(), None)
    }

    /// With `limits`, the default length limit is at most what their budget leaves.
    pub(crate) fn stream_within(&self, request: Request, limits: Option<Limits>) -> Result<Stream> {
        let prompt = self.0.text.encode(&request.prompt, &request.tools)?;
        let reader = self.0.text.reader(&request.stop)?;
        let ids = self.special_ids(&request)?;
        let hidden = self.0.special.iter().flat_map(|own| own.ends.iter().chain(&own.role_end)).copied().collect();

        let mut options = request.options;
        let longest = limits.map(|limits| limits.longest(options.block_length.unwrap_or(DEFAULT_BLOCK_LENGTH)));
        if let Some(longest) = longest.filter(|&longest| longest < self.context()) {
            options.gen_length.get_or_insert(longest.saturating_sub(prompt.len()).clamp(1, DEFAULT_GEN_LENGTH));
        }
        let samples = options.temperature.is_some_and(|temperature| temperature > 0.0);
        // 32 bits, so that it survives a JSON reader that keeps numbers as f64.
        let seed = *options.seed.get_or_insert_with(|| if samples { RandomState::new().hash_one(()) >> 32 } else { 0 });
        let generation = self.0.engine.start(request.decoder.unwrap_or(self.decoder()), &prompt, &options, ids)?;
        let stream = Stream::new(generation.watch(request.watch), reader, hidden, seed);
        Ok(if request.tools.is_empty() { stream } else { stream.reading_tool_calls() })
    }

    /// Runs one pass that all of `streams` share, so that the weights are read once, and returns each one's step.
    /// `None` is for a stream that is still reading its prompt, or has ended.
    pub fn step_together(&self, streams: &mut [&mut Stream]) -> Vec<Result<Option<Update>>> {
        let steps = self.0.engine.advance(&mut Vec::from_iter(streams.iter_mut().map(|stream| &mut stream.generation)));
        streams.iter_mut().zip(steps).map(|(stream, step)| Ok(step?.map(|step| stream.absorb(step)))).collect()
    }

    /// Answers several requests in shared passes. Each answer, or error, is the one that its request would get alone.
    pub fn generate_batch(&self, requests: impl IntoIterator<Item = impl Into<Request>>) -> Vec<Result<Answer>> {
        // No stream is being read, so none minds waiting for a whole chunk of prefill.
        let limits = Limits { shared_prefill_rows: usize::MAX, ..self.limits() };
        let streams: Vec<_> =
            requests.into_iter().map(|request| self.stream_within(request.into(), Some(limits))).collect();
        let mut answers: Vec<_> = streams.iter().map(|_| Err(Error::Abandoned)).collect();
        let mut batcher = Batcher::new(&self.0.engine, limits);
        for (stream, answer) in streams.into_iter().zip(&mut answers) {
            match stream {
                Ok(stream) => batcher.push(Member(stream, answer)),
                Err(error) => *answer = Err(error),
            }
        }
        while !batcher.is_empty() {
            batcher.step(|Member(stream, answer), step| match step.map(|step| stream.absorb(step).finish_reason) {
                Ok(None) => {}
                Ok(Some(_)) => **answer = Ok(stream.answer.clone()),
                Err(error) => **answer = Err(error.into()),
            });
        }
        drop(batcher);
        answers
    }

    fn special_ids(&self, request: &Request) -> Result<SpecialIds> {
        let own = match (self.special_tokens(), request.mask_id, &request.end_ids) {
            (Err(_), Some(mask), Some(end)) => {
                let TokenIds { delete, split, .. } = self.config().token_ids;
                return Ok(SpecialIds { mask, end: end.clone(), delete, split });
            }
            (own, ..) => own?,
        };
        let role_end = own.role_end.filter(|_| !matches!(request.prompt, Prompt::Ids(_)));
        Ok(SpecialIds {
            mask: request.mask_id.unwrap_or(own.mask),
            end: request.end_ids.clone().unwrap_or_else(|| own.ends.iter().copied().chain(role_end).collect()),
            delete: own.delete,
            split: own.split,
        })
    }
}
