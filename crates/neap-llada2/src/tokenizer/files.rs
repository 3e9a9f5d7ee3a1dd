//! The tokenizer's files in a folder.

use std::collections::{BTreeMap, HashMap};

use neap_weights::Folder;
use serde::Deserialize;
use serde_json::Value;

use super::{TokenizerData, Vocabulary};
use crate::object::Object;
use crate::{Error, Result};

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";

pub fn read(folder: &Folder) -> Result<Option<TokenizerData>> {
    let Some(json) = folder.text_bytes(TOKENIZER)? else { return Ok(None) };
    let (chat_template, special_tokens) = (chat_template(folder)?, special_token_texts(folder)?);
    Ok(Some(TokenizerData { vocabulary: Vocabulary::Json(json), chat_template, special_tokens }))
}

/// Each `*_token`, which is a string or an object with the string as its `content`.
pub fn special_token_texts(folder: &Folder) -> Result<BTreeMap<String, String>> {
    let mut texts = BTreeMap::new();
    for file in ["special_tokens_map.json", SETTINGS] {
        for (name, token) in folder.json::<Object>(file)?.unwrap_or_default().0 {
            if let Some(text) = token.get("content").unwrap_or(&token).as_str().filter(|_| name.ends_with("_token")) {
                texts.insert(name, text.into());
            }
        }
    }
    Ok(texts)
}

fn chat_template(folder: &Folder) -> Result<Option<String>> {
    if let Some(template) = folder.text("chat_template.jinja")? {
        return Ok(Some(template));
    }
    let Object(settings) = folder.json(SETTINGS)?.unwrap_or_default();
    let template = match settings.get("chat_template") {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::Array(named)) => {
            let chosen = named.iter().find(|entry| named.len() == 1 || entry["name"] == "default");
            chosen.and_then(|entry| entry["template"].as_str())
        }
        Some(template) => template.as_str(),
    };
    let reason = "`chat_template` must be a string, or a list of named templates with one named \"default\"";
    template.map(|template| Some(template.into())).ok_or_else(|| Error::invalid(&folder.path().join(SETTINGS), reason))
}

/// Finds tokens' ids in `tokenizer.json`. The whole vocabulary is built only for a token that wasn't added to it.
pub struct TokenLookup<'a> {
    folder: &'a Folder,
    added: Vec<AddedToken>,
}

#[derive(Deserialize)]
pub struct AddedToken {
    pub id: u32,
    pub content: String,
    pub special: Option<bool>,
}

#[derive(Deserialize)]
struct AddedTokens {
    added_tokens: Option<Vec<AddedToken>>,
}

#[derive(Deserialize)]
pub struct TokenizerFile {
    pub added_tokens: Option<Vec<AddedToken>>,
    pub model: Model,
}

#[derive(Deserialize)]
pub struct Model {
    pub vocab: HashMap<String, u32>,
    pub merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Merge {
    Joined(String),
    Pair(String, String),
}

impl<'a> TokenLookup<'a> {
    pub fn new(folder: &'a Folder) -> Result<Self> {
        let added = folder.json::<AddedTokens>(TOKENIZER)?.and_then(|file| file.added_tokens).unwrap_or_default();
        Ok(Self { folder, added })
    }

    pub fn added(&self, text: &str) -> Option<u32> {
        self.added.iter().find(|token| token.content == text).map(|token| token.id)
    }

    /// The id of `text`, which `tokenizer_config.json` gives as `name`, or `None` if there is no tokenizer.
    pub fn named(&self, name: &str, text: &str) -> Result<Option<u32>> {
        if let Some(id) = self.added(text) {
            return Ok(Some(id));
        }
        let Some(file) = self.folder.json::<TokenizerFile>(TOKENIZER)? else { return Ok(None) };
        let reason = format!("`{name}` is {text:?}, which is not a token in {TOKENIZER}");
        let id = file.model.vocab.get(text).ok_or_else(|| Error::invalid(&self.folder.path().join(SETTINGS), reason));
        id.map(|&id| Some(id))
    }
}
