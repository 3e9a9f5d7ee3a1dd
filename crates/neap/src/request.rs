//! What to generate, and how.

use neap_denoise::{DecoderKind, Options, Preset};
use neap_engine::Watch;
use neap_text::Message;
use serde_json::Value;

/// What the model is given. A string converts to one message from the user.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Prompt {
    /// A conversation to answer, through the model's chat template.
    Messages(Vec<Message>),
    /// Text to continue, with no template. Control tokens typed in it stay text.
    Completion(String),
    /// Token ids to continue. They need no tokenizer.
    Ids(Vec<u32>),
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::Messages(vec![Message::user(text)])
    }
}

impl From<Vec<Message>> for Prompt {
    fn from(messages: Vec<Message>) -> Self {
        Self::Messages(messages)
    }
}

impl From<Vec<u32>> for Prompt {
    fn from(ids: Vec<u32>) -> Self {
        Self::Ids(ids)
    }
}

/// A prompt with its settings. Anything that converts to a [`Prompt`] converts to a request with the defaults.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// What the model is given.
    pub prompt: Prompt,
    /// The decoder. Default: the checkpoint's.
    pub decoder: Option<DecoderKind>,
    /// The decoder's options. A request that samples and has no seed gets a random one.
    pub options: Options,
    /// The text ends before the first of these.
    pub stop: Vec<String>,
    /// The tokens that end the answer. Default: the checkpoint's, with `<|role_end|>` unless the prompt is ids.
    pub end_ids: Option<Vec<u32>>,
    /// The mask token. Default: the checkpoint's.
    pub mask_id: Option<u32>,
    /// Functions that the model may call, as OpenAI's API describes them. The prompt must be messages.
    pub tools: Vec<Value>,
    pub(crate) watch: Watch,
}

impl<P: Into<Prompt>> From<P> for Request {
    fn from(prompt: P) -> Self {
        Self::new(prompt)
    }
}

macro_rules! option_setters {
    ($($name:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets [`Options::", stringify!($name), "`].")]
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.options.$name = Some($name);
            self
        }
    )*};
}

impl Request {
    /// A request with the defaults.
    pub fn new(prompt: impl Into<Prompt>) -> Self {
        let (prompt, options) = (prompt.into(), Options::default());
        Self {
            prompt,
            decoder: None,
            options,
            stop: Vec::new(),
            end_ids: None,
            mask_id: None,
            tools: Vec::new(),
            watch: Watch::default(),
        }
    }

    /// Uses another decoder than the checkpoint's.
    #[must_use]
    pub fn decoder(self, decoder: DecoderKind) -> Self {
        Self { decoder: Some(decoder), ..self }
    }

    /// Replaces all of the decoder's options.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Adds a stop string.
    #[must_use]
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Replaces the tokens that end the answer. With none, it runs to the length limit.
    #[must_use]
    pub fn end_ids(self, ids: impl Into<Vec<u32>>) -> Self {
        Self { end_ids: Some(ids.into()), ..self }
    }

    /// Replaces the mask token.
    #[must_use]
    pub fn mask_id(self, id: u32) -> Self {
        Self { mask_id: Some(id), ..self }
    }

    /// Offers a tool: `{"type": "function", "function": {"name": …, "description": …, "parameters": …}}`.
    #[must_use]
    pub fn tool(mut self, tool: Value) -> Self {
        self.tools.push(tool);
        self
    }

    /// Records each token's [`Logprob`](crate::Logprob), with the `top` likeliest tokens.
    #[must_use]
    pub fn logprobs(mut self, top: usize) -> Self {
        self.watch.logprobs = Some(top);
        self
    }

    /// Gives each step a [`Trace`](crate::Trace).
    #[must_use]
    pub fn trace(mut self) -> Self {
        self.watch.trace = true;
        self
    }

    option_setters! {
        gen_length: usize,
        block_length: usize,
        threshold: f32,
        steps: usize,
        minimal_topk: usize,
        editing_threshold: f32,
        max_post_steps: usize,
        num_to_transfer: usize,
        preset: Preset,
        max_steps_per_block: usize,
        temperature: f32,
        top_k: usize,
        top_p: f32,
        seed: u64,
    }
}
