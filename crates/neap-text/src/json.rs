//! Reading `tokenizer.json`.

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::Value;

use crate::control::AddedToken;
use crate::tokenizer::{Description, split_merge};
use crate::{Error, Tokenizer};

#[derive(Deserialize)]
struct File {
    version: Option<String>,
    added_tokens: Option<Vec<AddedToken>>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    piece_normalizer: Value,
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    vocab: HashMap<String, u32>,
    merges: Vec<Merge>,
    #[serde(default, deserialize_with = "flag")]
    ignore_merges: bool,
    #[serde(default, deserialize_with = "flag")]
    byte_level: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

/// A setting for which `null` means false, as its absence does.
pub(crate) fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// `"left right"` in older files, `["left", "right"]` in newer ones.
struct Merge((String, String));

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EitherForm;

        impl<'de> Visitor<'de> for EitherForm {
            type Value = Merge;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a merge of two tokens")
            }

            fn visit_str<E: de::Error>(self, merge: &str) -> Result<Merge, E> {
                split_merge(merge).map(Merge).map_err(|_| E::invalid_value(de::Unexpected::Str(merge), &self))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, halves: A) -> Result<Merge, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(halves)).map(Merge)
            }
        }

        deserializer.deserialize_any(EitherForm)
    }
}

impl Tokenizer {
    /// Reads the bytes of a Hugging Face `tokenizer.json`. Its padding, truncation and post-processing are not applied.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Error> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file: File = serde_json::from_slice(bytes).map_err(Error::tokenizer)?;
        let model = file.model;
        let has_affix =
            [model.continuing_subword_prefix, model.end_of_word_suffix].iter().flatten().any(|a| !a.is_empty());
        if has_affix || !(model.byte_level || is_byte_level(&file.pre_tokenizer)) {
            return Err(Error::tokenizer("it is not byte-level BPE"));
        }
        if !file.piece_normalizer.is_null() {
            return Err(Error::tokenizer("`piece_normalizer` is not supported"));
        }
        Self::new(Description {
            vocab: model.vocab,
            merges: model.merges.into_iter().map(|merge| merge.0).collect(),
            ignore_merges: model.ignore_merges,
            added: file.added_tokens.unwrap_or_default(),
            version: file.version.as_deref().unwrap_or("1.0").into(),
            normalizer: file.normalizer,
            pre_tokenizer: file.pre_tokenizer,
        })
    }
}

fn is_byte_level(pre_tokenizer: &Value) -> bool {
    pre_tokenizer["type"] == "ByteLevel"
        || pre_tokenizer["pretokenizers"].as_array().is_some_and(|steps| steps.iter().any(is_byte_level))
}
