//! Reading the tokenizer that a GGUF file carries.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::control::AddedToken;
use crate::tokenizer::{Description, split_merge};
use crate::{Error, Tokenizer};

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

const LLADA2_WORDS: &str =
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+";

impl Tokenizer {
    /// Builds a tokenizer from a GGUF file's `tokenizer.ggml.{tokens,token_type,merges,pre}`.
    ///
    /// If `token_types` is empty, tags such as `<role>` are the control tokens. With no `pre_tokenizer`, text is
    /// normalised and split as LLaDA2 does.
    pub fn from_gguf(
        tokens: &[impl AsRef<str>],
        token_types: &[i32],
        merges: &[impl AsRef<str>],
        pre_tokenizer: Option<&str>,
    ) -> Result<Self, Error> {
        if !token_types.is_empty() && token_types.len() != tokens.len() {
            return Err(Error::tokenizer(format!("{} token types for {} tokens", token_types.len(), tokens.len())));
        }
        // GGUF has no key for the normalizer, so it too goes by the pre-tokenizer's name.
        let (normalizer, pre_tokenizer) = match pre_tokenizer {
            None | Some("bailingmoe" | "bailingmoe2" | "llada-moe") => (
                json!({"type": "NFC"}),
                json!({"type": "Sequence", "pretokenizers": [
                    {"type": "Split", "pattern": {"Regex": LLADA2_WORDS}, "behavior": "Isolated", "invert": false},
                    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
                ]}),
            ),
            Some("gpt-2") => (Value::Null, json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": true})),
            Some(other) => return Err(Error::PreTokenizer(other.to_owned())),
        };

        let merges: Vec<_> = merges.iter().map(|merge| split_merge(merge.as_ref())).collect::<Result<_, _>>()?;
        let kinds = kinds(tokens, token_types, &merges);
        let mut vocab = HashMap::with_capacity(tokens.len());
        let mut added = Vec::new();
        for ((id, token), kind) in (0u32..).zip(tokens).zip(kinds) {
            let content = token.as_ref().to_owned();
            match kind {
                UNUSED => {}
                UNKNOWN | CONTROL | USER_DEFINED => {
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
            merges,
            ignore_merges: false,
            added,
            version: "1.0".into(),
            normalizer,
            pre_tokenizer,
        })
    }
}

/// Each token's type. Converters guess at control tokens by their spelling, and so mark words such as `<|`: whatever a
/// merge makes is ordinary.
fn kinds(tokens: &[impl AsRef<str>], stated: &[i32], merges: &[(String, String)]) -> Vec<i32> {
    let tokens = tokens.iter().map(AsRef::as_ref);
    let guess = |token: &str| if token.starts_with('<') && token.ends_with('>') { CONTROL } else { NORMAL };
    let kinds: Vec<i32> = if stated.is_empty() { tokens.clone().map(guess).collect() } else { stated.to_vec() };
    let marked = tokens.clone().zip(&kinds).filter(|&(_, &kind)| kind != NORMAL);
    let mut unmerged: HashSet<&str> = marked.map(|(token, _)| token).collect();
    let mut merged = String::new();
    for (left, right) in merges {
        merged.clone_from(left);
        merged.push_str(right);
        unmerged.remove(merged.as_str());
    }
    tokens.zip(kinds).map(|(token, kind)| if unmerged.contains(token) { kind } else { NORMAL }).collect()
}
