//! What a checkpoint says about text, as plain data for a tokenizer to be built from.

mod files;
mod gguf;

use std::collections::BTreeMap;

use neap_weights::Bytes;

use crate::{Checkpoint, Result};

/// A tokenizer's tokens and rules.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Vocabulary {
    /// A Hugging Face `tokenizer.json`, from the folder or from inside a GGUF file.
    Json(Bytes),
    /// Byte-level BPE from GGUF's `tokenizer.ggml` keys.
    Gguf {
        /// The tokens, by id.
        tokens: Vec<String>,
        /// llama.cpp's type for each token (1 normal, 3 control, 4 user-defined, 5 unused), or empty.
        token_types: Vec<i32>,
        /// The merges by rank, each two tokens and a space between.
        merges: Vec<String>,
        /// The name of the rule that splits words, if the file gives one.
        pre_tokenizer: Option<String>,
    },
}

/// A checkpoint's tokenizer and chat template.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenizerData {
    /// The tokens and rules.
    pub vocabulary: Vocabulary,
    /// The Jinja template.
    pub chat_template: Option<String>,
    /// The text of `eos_token`, `mask_token` and the like, which templates read as variables.
    pub special_tokens: BTreeMap<String, String>,
}

impl Checkpoint {
    /// The tokenizer's data, or `None` for a model that has only ids.
    pub fn tokenizer(&self) -> Result<Option<TokenizerData>> {
        match self.weights().metadata() {
            Some(metadata) => gguf::read(self.weights().path(), metadata),
            None => files::read(self.weights().folder()),
        }
    }
}

pub(crate) use files::{TokenLookup, special_token_texts};
pub(crate) use gguf::{find_token, write};
