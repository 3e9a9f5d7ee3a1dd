//! Reading the tokenizer that a GGUF file carries.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::control::AddedToken;
use crate::tokenizer::{Description, split_merge};
use crate::{Error, Tokenizer};

const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

const LLADA2_WORDS: &str =
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+";

impl Tokenizer {
    /// Builds a tokenizer from a GGUF file's `tokenizer.ggml.{tokens,token_type,merges,pre}`.
    ///
    /// `token_types` may be empty if every token is ordinary. With no `pre_tokenizer`, words are split as LLaDA2 does.
    pub fn from_gguf(
        tokens: &[impl AsRef<str>],
        token_types: &[i32],
        merges: &[impl AsRef<str>],
        pre_tokenizer: Option<&str>,
    ) -> Result<Self, Error> {
        if !token_types.is_empty() && token_types.len() != tokens.len() {
            return Err(Error::tokenizer(format!("{} token types for {} tokens", token_types.len(), tokens.len())));
        }
        let pre_tokenizer = match pre_tokenizer {
            None | Some("bailingmoe" | "bailingmoe2" | "llada-moe") => json!({"type": "Sequence", "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": LLADA2_WORDS}, "behavior": "Isolated", "invert": false},
                {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
            ]}),
            Some("gpt-2") => json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}),
            Some(other) => return Err(Error::PreTokenizer(other.to_owned())),
        };

        let mut vocab = HashMap::with_capacity(tokens.len());
        let mut added = Vec::new();
        for (id, token) in (0u32..).zip(tokens) {
            let content = token.as_ref().to_owned();
            match token_types.get(id as usize).copied() {
                Some(UNUSED) => {}
                Some(kind @ (UNKNOWN | CONTROL | USER_DEFINED)) => {
                    added.push(AddedToken { id, content, special: kind != USER_DEFINED, ..AddedToken::default() });
                }
                _ if content.is_empty() => {}
                _ => {
                    vocab.entry(content).or_insert(id);
                }
            }
        }
        Self::new(Description {
            vocab,
            merges: merges.iter().map(|merge| split_merge(merge.as_ref())).collect::<Result<_, _>>()?,
            ignore_merges: false,
            added,
            version: "1.0".into(),
            normalizer: Value::Null,
            pre_tokenizer,
        })
    }
}
