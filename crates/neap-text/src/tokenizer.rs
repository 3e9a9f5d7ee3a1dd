//! Text to ids and back.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenizers::EncodeOptions;
use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::pipeline::{Model, Normalize, NormalizerChain, PostProcessor};
use tokenizers::vocab::AddedVocabulary;

use crate::Error;
use crate::control::{AddedToken, ControlTokens};
use crate::stand_ins::StandIns;

/// How many ids may have no token, which keeps the tables in proportion to the file that describes them.
const MAX_UNUSED_IDS: usize = 1 << 16;

/// A tokenizer as either file format describes it.
pub(crate) struct Description {
    /// Tokens in the byte-level alphabet.
    pub vocab: HashMap<String, u32>,
    pub merges: Vec<(String, String)>,
    pub ignore_merges: bool,
    pub added: Vec<AddedToken>,
    /// As in `tokenizer.json`, like the two fields below.
    pub version: Value,
    pub normalizer: Value,
    pub pre_tokenizer: Value,
}

/// A byte-level BPE tokenizer. Clones share its tables.
#[derive(Clone)]
pub struct Tokenizer(Arc<Tables>);

struct Tables {
    /// Holds the normalizers, and no vocabulary.
    rules: tokenizers::Tokenizer,
    /// Takes normalised text. It knows no control token, so it can never produce one.
    words: tokenizers::Tokenizer,
    control: ControlTokens,
    /// By id. Empty for an id with no token.
    spellings: Vec<Spelling>,
}

#[derive(Clone, Default)]
struct Spelling {
    bytes: Box<[u8]>,
    hidden: bool,
}

impl Tokenizer {
    pub(crate) fn new(mut description: Description) -> Result<Self, Error> {
        description.added.retain(|token| !token.content.is_empty());
        let spellings = spell(&description)?;
        let (control, added_words) =
            std::mem::take(&mut description.added).into_iter().partition(AddedToken::is_control);
        let rules = read_rules(&description)?;
        let words = build_words(description, added_words, &rules).map_err(Error::tokenizer)?;
        Ok(Self(Arc::new(Tables { rules, words, control: ControlTokens::new(control)?, spellings })))
    }

    /// One more than the last token's id. A model's vocabulary may be padded beyond it.
    pub fn id_count(&self) -> usize {
        self.0.spellings.len()
    }

    /// The id of a token, such as `<|role_end|>`.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.0.control.id(token).or_else(|| self.0.words.token_to_id(token))
    }

    /// A token's bytes, which may be part of a character. Special tokens have theirs too, and unknown ids have none.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.0.spellings.get(id as usize).map_or(&[], |spelling| &spelling.bytes)
    }

    /// The bytes that a token adds to an answer: none for a special token or an unknown id.
    pub fn visible_bytes(&self, id: u32) -> &[u8] {
        self.0.spellings.get(id as usize).filter(|spelling| !spelling.hidden).map_or(&[], |spelling| &spelling.bytes)
    }

    /// Tokenises a user's text. Control tokens in it are spelled out like any other text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        let mut ids = Vec::new();
        self.encode_words(text, &mut ids)?;
        Ok(ids)
    }

    /// Tokenises text that the program wrote, such as a prompt formatted by hand. Control tokens become their ids.
    pub fn encode_trusted(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_restoring(text, &StandIns::default())
    }

    /// The text of `ids`, without special tokens. Bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.visible_bytes(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn control(&self) -> &ControlTokens {
        &self.0.control
    }

    /// Finds the control tokens first, and only then puts back the characters that `stand_ins` hid.
    pub(crate) fn encode_restoring(&self, text: &str, stand_ins: &StandIns) -> Result<Vec<u32>, Error> {
        let mut ids = Vec::new();
        let (mut start, mut trim_start) = (0, false);
        for found in self.0.control.find(text).map(Some).chain([None]) {
            let mut words = &text[start..found.as_ref().map_or(text.len(), |(range, _)| range.start)];
            if trim_start {
                words = words.trim_start();
            }
            if found.as_ref().is_some_and(|(_, token)| token.lstrip) {
                words = words.trim_end();
            }
            self.encode_words(&stand_ins.restore(words), &mut ids)?;
            if let Some((range, token)) = found {
                ids.push(token.id);
                (start, trim_start) = (range.end, token.rstrip);
            }
        }
        Ok(ids)
    }

    fn encode_words(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), Error> {
        let mut tokens = Vec::new();
        let encoded = NormalizerChain(self.0.rules.get_normalizers())
            .normalize(text)
            .and_then(|text| self.0.words.encode_into(&text, &EncodeOptions::no_specials(), &mut tokens));
        ids.extend(tokens.iter().map(|token| token.id()));
        encoded.map_err(|error| Error::Encode(error.to_string()))
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("id_count", &self.id_count()).finish_non_exhaustive()
    }
}

/// Has the library read the normalizer and pre-tokenizer alone, since its loader parses a vocabulary twice over.
fn read_rules(description: &Description) -> Result<tokenizers::Tokenizer, Error> {
    let file = json!({
        "version": description.version,
        "normalizer": description.normalizer,
        "pre_tokenizer": description.pre_tokenizer,
        "model": {"type": "BPE", "byte_level": true, "vocab": {"a": 0}, "merges": []},
    });
    let rules = tokenizers::from_str(&file.to_string()).map_err(Error::tokenizer)?;
    if rules.get_piece_normalizer().is_some() {
        return Err(Error::tokenizer("`add_prefix_space` is not supported"));
    }
    Ok(rules)
}

fn build_words(
    description: Description,
    added: Vec<AddedToken>,
    rules: &tokenizers::Tokenizer,
) -> tokenizers::Result<tokenizers::Tokenizer> {
    let ids: HashMap<&str, u32> = added.iter().map(|token| (token.content.as_str(), token.id)).collect();
    let tokens = added.iter().map(|token| {
        tokenizers::vocab::AddedToken::from(token.content.as_str(), false)
            .lstrip(token.lstrip)
            .rstrip(token.rstrip)
            .single_word(token.single_word)
            .normalized(token.normalized)
    });
    let mut added_words = AddedVocabulary::new();
    let normalizers = NormalizerChain(rules.get_normalizers());
    added_words.add_tokens(tokens, description.vocab.len(), |token| ids.get(token).copied(), Some(&normalizers))?;

    let mut config = BpeConfig::default();
    config.vocab = description.vocab;
    config.merges = description.merges;
    config.ignore_merges = description.ignore_merges;
    config.byte_level = true;
    Ok(tokenizers::Tokenizer::from_parts(
        added_words,
        Vec::new(),
        None,
        rules.get_pre_tokenizer().clone(),
        Model::BPE(BPE::from_config(config)?),
        PostProcessor::default(),
        None,
        BTreeMap::new(),
        None,
        None,
    ))
}

fn spell(description: &Description) -> Result<Vec<Spelling>, Error> {
    let Description { vocab, added, .. } = description;
    let tokens = vocab.len() + added.len();
    let last = vocab.values().copied().chain(added.iter().map(|token| token.id)).max();
    let Some(last) = last.filter(|_| !vocab.is_empty()) else {
        return Err(Error::tokenizer("its vocabulary is empty"));
    };
    if last as usize >= tokens + MAX_UNUSED_IDS {
        return Err(Error::tokenizer(format!("it has the id {last} but only {tokens} tokens")));
    }

    let stand_for_bytes: Vec<u8> = (0..=u8::MAX).filter(|&byte| !stands_for_itself(byte)).collect();
    let byte = |letter: char| match u8::try_from(letter) {
        Ok(byte) => stands_for_itself(byte).then_some(byte),
        Err(_) => stand_for_bytes.get(letter as usize - 256).copied(),
    };
    let mut spellings = vec![Spelling::default(); last as usize + 1];
    for (token, &id) in vocab {
        let spelling = &mut spellings[id as usize];
        if !spelling.bytes.is_empty() {
            return Err(Error::tokenizer(format!("two tokens have the id {id}")));
        }
        spelling.bytes = token.chars().map(byte).collect::<Option<_>>().unwrap_or_else(|| token.as_bytes().into());
    }
    for token in added {
        spellings[token.id as usize] = Spelling { bytes: token.content.as_bytes().into(), hidden: token.special };
    }
    Ok(spellings)
}

/// The byte-level alphabet writes printable Latin-1 bytes as themselves, and the others in order from U+0100.
fn stands_for_itself(byte: u8) -> bool {
    matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF)
}

/// Splits a merge written as `left right`.
pub(crate) fn split_merge(merge: &str) -> Result<(String, String), Error> {
    let halves = merge.split_once(' ').map(|(left, right)| (left.to_owned(), right.to_owned()));
    halves.ok_or_else(|| Error::tokenizer(format!("the merge {merge:?} is not two tokens")))
}
