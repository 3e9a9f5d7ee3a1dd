//! Text in and out of a language model: a byte-level BPE [`Tokenizer`], a Jinja [`ChatTemplate`] and a [`TextStream`].
//! A [`ToolCallReader`] takes tool calls out of the text.
//!
//! Users' text stays text. A control token such as `<|role_end|>` that is typed in a message or a prompt is spelled
//! out in ordinary tokens, and only the template's own become control ids.
//!
//! ```
//! use neap_text::{ChatOptions, ChatTemplate, Message, TextStream, Tokenizer};
//!
//! // `Tokenizer::from_json` reads a `tokenizer.json`. This one has a token for each of four letters, and one merge.
//! let tokens = ["h", "i", "o", "!", "hi", "<|end|>"];
//! let tokenizer = Tokenizer::from_gguf(&tokens, &[1, 1, 1, 1, 1, 3], &["h i"], None)?;
//!
//! let template = ChatTemplate::new("{% for message in messages %}{{ message.content.strip() }}<|end|>{% endfor %}")?;
//! let prompt = template.encode(&tokenizer, &[Message::user(" hi! ")], &ChatOptions::default())?;
//! assert_eq!(prompt, [4, 3, 5]);
//!
//! let mut stream = TextStream::new(&tokenizer, &["o!"]);
//! assert_eq!(stream.push(&[4, 2]), "hi"); // "o" may be the start of the stop string
//! assert_eq!(stream.push(&[3, 4]), "");
//! assert!(stream.is_stopped());
//! # Ok::<(), neap_text::Error>(())
//! ```

mod chat;
mod control;
mod gguf;
mod json;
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
