//! The tokenizer's keys in GGUF.

use std::collections::BTreeMap;
use std::path::Path;

use neap_weights::gguf::{Metadata, Value};

use super::files::{Merge, TokenizerFile};
use super::{TokenizerData, Vocabulary};
use crate::config::Source;
use crate::config::keys::{Key, key};
use crate::{Error, Result};

const MODEL: Key = key("", &["tokenizer.ggml.model"]);
const PRE_TOKENIZER: Key = key("", &["tokenizer.ggml.pre"]);
const TEMPLATE: Key = key("", &["tokenizer.chat_template"]);
const WHOLE_JSON: Key = key("", &["tokenizer.huggingface.json"]);
/// Ours: the special tokens' texts, as a JSON object.
const SPECIAL_TEXTS: Key = key("", &["special_tokens"]);
const TOKENS: &str = "tokenizer.ggml.tokens";
const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
const MERGES: &str = "tokenizer.ggml.merges";

/// Each special token's name in Hugging Face's files, and the key of its id.
const SPECIAL_IDS: [(&str, Key); 5] = [
    ("bos_token", key("", &["tokenizer.ggml.bos_token_id"])),
    ("eos_token", crate::config::keys::END),
    ("mask_token", crate::config::keys::MASK),
    ("pad_token", key("", &["tokenizer.ggml.padding_token_id"])),
    ("unk_token", key("", &["tokenizer.ggml.unknown_token_id"])),
];

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

pub fn read(path: &Path, metadata: &Metadata) -> Result<Option<TokenizerData>> {
    let source = Source::gguf(path, metadata);
    let text = |value| if let Value::String(text) = value { Some(text) } else { None };
    let vocabulary = match (source.get::<String>(WHOLE_JSON)?, source.get::<String>(MODEL)?.as_deref()) {
        (Some(json), _) => Vocabulary::Json(json.into()),
        (_, Some("none" | "no_vocab")) => return Ok(None),
        (_, None) if !metadata.contains_key(TOKENS) => return Ok(None),
        _ => {
            source.only(MODEL, "gpt2")?;
            let number = |value: Value| value.as_u64()?.try_into().ok();
            let token_types = metadata.contains_key(TOKEN_TYPES).then(|| list(path, metadata, TOKEN_TYPES, number));
            Vocabulary::Gguf {
                tokens: list(path, metadata, TOKENS, text)?,
                token_types: token_types.transpose()?.unwrap_or_default(),
                merges: list(path, metadata, MERGES, text)?,
                pre_tokenizer: source.get(PRE_TOKENIZER)?,
            }
        }
    };
    let special_tokens = special_texts(&source, metadata)?;
    Ok(Some(TokenizerData { vocabulary, chat_template: source.get(TEMPLATE)?, special_tokens }))
}

fn list<T>(path: &Path, metadata: &Metadata, key: &str, item: impl Fn(Value) -> Option<T>) -> Result<Vec<T>> {
    let value = metadata.get(key).ok_or_else(|| Error::invalid(path, format!("`{key}` is missing")))?;
    let items = value.as_array().and_then(|array| array.iter().map(item).collect());
    items.ok_or_else(|| Error::invalid(path, format!("`{key}` is not an array of the right type")))
}

fn tokens(metadata: &Metadata) -> impl Iterator<Item = Value> {
    metadata.get(TOKENS).and_then(Value::as_array).into_iter().flat_map(|tokens| tokens.iter())
}

fn special_texts(source: &Source, metadata: &Metadata) -> Result<BTreeMap<String, String>> {
    if let Some(json) = source.get::<String>(SPECIAL_TEXTS)? {
        let invalid = |cause| source.invalid(format!("`{}` is invalid JSON: {cause}", source.name(SPECIAL_TEXTS)));
        return serde_json::from_str(&json).map_err(invalid);
    }
    let ids = SPECIAL_IDS.iter().map(|&(name, key)| Ok((name, source.get::<usize>(key)?)));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    let mut texts = BTreeMap::new();
    for (index, token) in tokens(metadata).enumerate() {
        for (name, _) in ids.iter().filter(|(_, id)| *id == Some(index)) {
            texts.extend(token.as_str().map(|text| (name.to_string(), text.to_owned())));
        }
    }
    Ok(texts)
}

pub fn find_token(metadata: &Metadata, text: &str) -> Option<u32> {
    tokens(metadata).position(|token| token.as_str() == Some(text))?.try_into().ok()
}

/// The keys for `data`, from a checkpoint at `path`. The standard ones can't hold every tokenizer's rules, so a
/// `tokenizer.json` is also stored whole.
pub fn write(data: Option<TokenizerData>, vocab_size: usize, path: &Path) -> Result<Metadata> {
    let Some(TokenizerData { vocabulary, chat_template, special_tokens }) = data else {
        return Ok(Metadata::from([(MODEL.written(), "none".into())]));
    };
    let mut metadata = Metadata::from([(MODEL.written(), "gpt2".into())]);
    let Lists { tokens, token_types, merges, pre_tokenizer } = match vocabulary {
        Vocabulary::Gguf { tokens, token_types, merges, pre_tokenizer } => {
            Lists { tokens, token_types, merges, pre_tokenizer }
        }
        Vocabulary::Json(json) => {
            let invalid = |reason| Error::invalid(path, format!("its tokenizer.json {reason}"));
            let json = str::from_utf8(&json).map_err(|cause| invalid(format!("is not text: {cause}")))?;
            metadata.insert(WHOLE_JSON.written(), json.into());
            Lists::from_json(json, vocab_size).map_err(invalid)?
        }
    };
    for (name, key) in SPECIAL_IDS {
        let id = special_tokens.get(name).and_then(|text| tokens.iter().position(|token| token == text));
        metadata.extend(id.map(|id| (key.written(), (id as u32).into())));
    }
    metadata.insert(SPECIAL_TEXTS.written(), serde_json::Value::from_iter(special_tokens).to_string().into());
    metadata.extend(chat_template.map(|template| (TEMPLATE.written(), template.into())));
    metadata.extend(pre_tokenizer.map(|name| (PRE_TOKENIZER.written(), name.into())));
    metadata.extend((!token_types.is_empty()).then(|| (TOKEN_TYPES.into(), Value::array(token_types))));
    metadata.extend([(TOKENS.into(), Value::array(tokens)), (MERGES.into(), Value::array(merges))]);
    Ok(metadata)
}

struct Lists {
    tokens: Vec<String>,
    token_types: Vec<i32>,
    merges: Vec<String>,
    pre_tokenizer: Option<String>,
}

impl Lists {
    /// One token for each row of the embedding, as llama.cpp expects.
    fn from_json(json: &str, vocab_size: usize) -> Result<Self, String> {
        let TokenizerFile { added_tokens, model } =
            serde_json::from_str(json).map_err(|cause| format!("is not a BPE tokenizer: {cause}"))?;
        let mut entries: Vec<_> = (0..vocab_size).map(|id| (format!("[PAD{id}]"), UNUSED)).collect();
        let ordinary = model.vocab.into_iter().map(|(text, id)| (id, text, NORMAL));
        let added = added_tokens
            .into_iter()
            .flatten()
            .map(|token| (token.id, token.content, if token.special == Some(true) { CONTROL } else { USER_DEFINED }));
        for (id, text, kind) in ordinary.chain(added) {
            let outside = || format!("has token id {id}, outside the model's vocabulary of {vocab_size}");
            *entries.get_mut(id as usize).ok_or_else(outside)? = (text, kind);
        }
        let merges = model.merges.into_iter().map(|merge| match merge {
            Merge::Joined(joined) => joined,
            Merge::Pair(left, right) => format!("{left} {right}"),
        });
        let (tokens, token_types) = entries.into_iter().unzip();
        Ok(Self { tokens, token_types, merges: merges.collect(), pre_tokenizer: Some("bailingmoe2".into()) })
    }
}
