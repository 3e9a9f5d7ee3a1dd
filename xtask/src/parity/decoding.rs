//! One generation against its recorded steps.

use anyhow::{Result, bail, ensure};
use neap::{Message, Model, Request};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Case {
    pub model: String,
    pub decoder: String,
    prompt: Vec<u32>,
    mask_id: u32,
    end_id: u32,
    options: Options,
    output: Vec<u32>,
    passes: Vec<Pass>,
    messages: Option<Vec<Message>>,
    text: Option<String>,
}

/// An option that isn't known here would be left out of the check, so it is an error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    gen_length: Option<usize>,
    block_length: Option<usize>,
    threshold: Option<f32>,
    steps: Option<usize>,
    minimal_topk: Option<usize>,
    editing_threshold: Option<f32>,
    max_post_steps: Option<usize>,
    num_to_transfer: Option<usize>,
    max_steps_per_block: Option<usize>,
}

#[derive(Deserialize)]
struct Pass {
    start: usize,
    tokens: Vec<u32>,
}

impl Case {
    pub fn check(&self, model: &Model) -> Result<()> {
        let request = self.request(self.prompt.clone())?.mask_id(self.mask_id).end_ids([self.end_id]);
        let mut stream = model.stream(request)?;
        for (index, update) in stream.by_ref().enumerate() {
            let draft = update?.draft;
            let Some(Pass { start, tokens }) = self.passes.get(index) else {
                bail!("pass {index} was run, but the recording ends before it");
            };
            ensure!(draft.start == *start, "pass {index} starts at position {}, not {start}", draft.start);
            same_ids(&format!("pass {index} (the block at {start})"), &draft.input, tokens)?;
        }
        same_ids("the output", stream.tokens(), &self.output)?;

        if let Some(messages) = &self.messages {
            let stream = model.stream(self.request(messages.clone())?)?;
            same_ids("the chat template's prompt", stream.prompt(), &self.prompt)?;
            if let Some(expected) = &self.text {
                let text = stream.finish()?.text;
                ensure!(text == *expected, "the text is {text:?}, not {expected:?}");
            }
        }
        Ok(())
    }

    fn request(&self, prompt: impl Into<neap::Prompt>) -> Result<Request> {
        let given = &self.options;
        Ok(Request::new(prompt).decoder(self.decoder.parse()?).options(neap::Options {
            gen_length: given.gen_length,
            block_length: given.block_length,
            threshold: given.threshold,
            steps: given.steps,
            minimal_topk: given.minimal_topk,
            editing_threshold: given.editing_threshold,
            max_post_steps: given.max_post_steps,
            num_to_transfer: given.num_to_transfer,
            max_steps_per_block: given.max_steps_per_block,
            ..neap::Options::default()
        }))
    }
}

fn same_ids(what: &str, actual: &[u32], expected: &[u32]) -> Result<()> {
    if let Some((index, (actual, expected))) = actual.iter().zip(expected).enumerate().find(|(_, (a, b))| a != b) {
        bail!("{what} has token {actual} at index {index}, not {expected}");
    }
    ensure!(actual.len() == expected.len(), "{what} has {} tokens, not {}", actual.len(), expected.len());
    Ok(())
}
