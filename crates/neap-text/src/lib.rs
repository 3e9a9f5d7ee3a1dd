#![doc = include_str!("../README.md")]

mod chat;
mod control;
mod gguf;
mod json;
mod python;
mod python_json;
mod stand_ins;
mod stream;
mod tokenizer;
mod tools;
mod typescript;

pub use chat::{ChatOptions, ChatTemplate, Message};
pub use stream::TextStream;
pub use tokenizer::Tokenizer;
pub use tools::{ToolCall, ToolCallReader};

/// Why a tokenizer or template could not be built or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tokenizer's description is malformed, or is not byte-level BPE.
    #[error("invalid tokenizer: {0}")]
    Tokenizer(String),
    /// A GGUF file names a way of splitting words that is not known here.
    #[error("the pre-tokenizer `{0}` is not supported")]
    PreTokenizer(String),
    /// The text could not be split into words.
    #[error("cannot tokenise the text: {0}")]
    Encode(String),
    /// The chat template is not valid Jinja.
    #[error("invalid chat template: {0}")]
    Template(String),
    /// The chat template failed on these messages, or refused them.
    #[error("the chat template failed: {0}")]
    Render(String),
}

impl Error {
    fn tokenizer(cause: impl ToString) -> Self {
        Self::Tokenizer(cause.to_string())
    }
}
