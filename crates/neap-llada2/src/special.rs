//! The ids that decoding needs, from whichever file has them.

use crate::config::Source;
use crate::tokenizer::{TokenLookup, find_token, special_token_texts};
use crate::{Checkpoint, Error, Result, TokenIds};

const ROLE_END: &str = "<|role_end|>";

/// The ids in the vocabulary that every release shares, for files that don't give them.
mod published {
    pub const VOCAB_SIZE: usize = 157_184;
    pub const END: u32 = 156_892;
    pub const MASK: u32 = 156_895;
    pub const ROLE_END: u32 = 156_900;
    pub const DELETE: u32 = 156_930;
    pub const SPLIT: u32 = 156_931;
}

/// The ids with a meaning to the decoders. All are within the vocabulary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SpecialTokens {
    /// The mask.
    pub mask: u32,
    /// The checkpoint's own end tokens: at least one.
    pub ends: Vec<u32>,
    /// `<|role_end|>`, which also ends the answer to text or messages.
    pub role_end: Option<u32>,
    /// 2.2's DELETE.
    pub delete: Option<u32>,
    /// 2.2's SPLIT.
    pub split: Option<u32>,
}

impl Checkpoint {
    /// Takes each id from the first that has it of `generation_config.json`, the config, `tokenizer_config.json` and,
    /// for the published vocabulary, the published ids. Logits need none of them, so only this fails without them.
    pub fn special_tokens(&self) -> Result<SpecialTokens> {
        let (ids, role_end) = self.token_ids()?;
        let missing = |name| {
            let reason = match self.weights().metadata() {
                Some(_) => format!("`tokenizer.ggml.{name}_token_id` is missing"),
                None => format!(
                    "`{name}_token_id` is missing from config.json and generation_config.json, and `{name}_token` \
                     from tokenizer_config.json"
                ),
            };
            Error::invalid(self.path(), reason)
        };
        let TokenIds { mask, ends, delete, split } = ids;
        let mask = mask.ok_or_else(|| missing("mask"))?;
        if ends.is_empty() {
            return Err(missing("eos"));
        }
        Ok(SpecialTokens { mask, ends, role_end, delete, split })
    }

    /// The ids that can be found, and that of `<|role_end|>`.
    pub(crate) fn token_ids(&self) -> Result<(TokenIds, Option<u32>)> {
        let (folder, vocab_size) = (self.weights().folder(), self.config().vocab_size);
        let mut ids = self.config().token_ids.clone();
        let mut role_end;
        if let Some(metadata) = self.weights().metadata() {
            role_end = find_token(metadata, ROLE_END);
        } else {
            let file = "generation_config.json";
            let generation = Source::json(folder.path().join(file), folder.json(file)?.unwrap_or_default());
            let first = TokenIds::read(&generation)?;
            first.check(&generation, vocab_size)?;
            ids = first.or(ids);

            let (lookup, texts) = (TokenLookup::new(folder)?, special_token_texts(folder)?);
            let named = |name| texts.get(name).map_or(Ok(None), |text| lookup.named(name, text));
            if ids.mask.is_none() {
                ids.mask = named("mask_token")?;
            }
            if ids.ends.is_empty() {
                ids.ends.extend(named("eos_token")?);
            }
            role_end = lookup.added(ROLE_END);
        }
        if vocab_size == published::VOCAB_SIZE {
            let [mask, delete, split] = [published::MASK, published::DELETE, published::SPLIT].map(Some);
            ids = ids.or(TokenIds { mask, ends: vec![published::END], delete, split });
            role_end = role_end.or(Some(published::ROLE_END));
        }
        if let Some(id) = ids.ends.iter().chain(&ids.mask).chain(&role_end).find(|&&id| id as usize >= vocab_size) {
            let reason = format!("the tokenizer's special id {id} is outside the model's vocabulary of {vocab_size}");
            return Err(Error::invalid(self.path(), reason));
        }
        Ok((ids, role_end))
    }
}

impl TokenIds {
    fn or(self, other: Self) -> Self {
        Self {
            mask: self.mask.or(other.mask),
            ends: if self.ends.is_empty() { other.ends } else { self.ends },
            delete: self.delete.or(other.delete),
            split: self.split.or(other.split),
        }
    }
}
