//! Answering requests.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use neap_denoise::SpecialIds;
use neap_llada2::TokenIds;

use crate::{Answer, Model, Prompt, Request, Result, Stream, Update};

/// How many of a batch's requests run at once. More would take more memory, and share the weights little better.
const MOST_AT_ONCE: usize = 16;

impl Model {
    /// Answers a request.
    pub fn generate(&self, request: impl Into<Request>) -> Result<Answer> {
        self.stream(request)?.finish()
    }

    /// Checks a request, and returns it ready to be stepped.
    pub fn stream(&self, request: impl Into<Request>) -> Result<Stream> {
        let request = request.into();
        let prompt = self.encode(&request.prompt)?;
        let reader = self.0.text.reader(&request.stop)?;
        let ids = self.special_ids(&request)?;
        let hidden = self.0.special.iter().flat_map(|own| own.ends.iter().chain(&own.role_end)).copied().collect();

        let mut options = request.options;
        let samples = options.temperature.is_some_and(|temperature| temperature > 0.0);
        // 32 bits, so that it survives a JSON reader that keeps numbers as f64.
        let seed = *options.seed.get_or_insert_with(|| if samples { RandomState::new().hash_one(()) >> 32 } else { 0 });
        let generation = self.0.engine.start(request.decoder.unwrap_or(self.decoder()), &prompt, &options, ids)?;
        Ok(Stream::new(generation, reader, hidden, seed))
    }

    /// Runs one pass that all of `streams` share, so that the weights are read once, and returns each one's step.
    /// `None` is for a stream that is still reading its prompt, or has ended.
    pub fn step_together(&self, streams: &mut [&mut Stream]) -> Vec<Result<Option<Update>>> {
        let steps = self.0.engine.advance(&mut Vec::from_iter(streams.iter_mut().map(|stream| &mut stream.generation)));
        streams.iter_mut().zip(steps).map(|(stream, step)| Ok(step?.map(|step| stream.absorb(step)))).collect()
    }

    /// Answers several requests in shared passes. Each answer, or error, is the one that its request would get alone.
    pub fn generate_batch(&self, requests: impl IntoIterator<Item = impl Into<Request>>) -> Vec<Result<Answer>> {
        let mut waiting = requests.into_iter().enumerate();
        let (mut running, mut answers) = (Vec::new(), BTreeMap::new());
        loop {
            while running.len() < MOST_AT_ONCE
                && let Some((index, request)) = waiting.next()
            {
                match self.stream(request) {
                    Ok(stream) => running.push((index, stream)),
                    Err(error) => _ = answers.insert(index, Err(error)),
                }
            }
            if running.is_empty() {
                return answers.into_values().collect();
            }
            let steps = self.step_together(&mut Vec::from_iter(running.iter_mut().map(|(_, stream)| stream)));
            for ((index, stream), step) in std::mem::take(&mut running).into_iter().zip(steps) {
                if step.is_ok() && stream.finish_reason().is_none() {
                    running.push((index, stream));
                } else {
                    answers.insert(index, step.and_then(|_| stream.finish()));
                }
            }
        }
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
