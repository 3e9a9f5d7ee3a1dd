//! The tokens that structure a conversation, and finding them in text.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Deserialize;

use crate::Error;
use crate::json::flag;

/// A token that is matched whole, before BPE, as `tokenizer.json` lists it.
#[derive(Default, Deserialize)]
pub(crate) struct AddedToken {
    pub id: u32,
    pub content: String,
    #[serde(default, deserialize_with = "flag")]
    pub special: bool,
    #[serde(default, deserialize_with = "flag")]
    pub lstrip: bool,
    #[serde(default, deserialize_with = "flag")]
    pub rstrip: bool,
    #[serde(default, deserialize_with = "flag")]
    pub single_word: bool,
    #[serde(default, deserialize_with = "flag")]
    pub normalized: bool,
}

impl AddedToken {
    /// Tags such as `<tool_call>` steer the model even where they aren't marked special. Added words don't.
    pub fn is_control(&self) -> bool {
        let enclosed = |open, close| self.content.starts_with(open) && self.content.ends_with(close);
        self.special || enclosed('<', '>') || enclosed('[', ']')
    }
}

pub(crate) struct ControlTokens {
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
}

impl ControlTokens {
    pub fn new(tokens: Vec<AddedToken>) -> Result<Self, Error> {
        let contents = tokens.iter().map(|token| &token.content);
        let finder =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(contents).map_err(Error::tokenizer)?;
        Ok(Self { tokens, finder })
    }

    /// Each control token in `text`, in order, with the bytes that it covers.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, &'a AddedToken)> {
        self.finder.find_iter(text).map(|found| (found.range(), &self.tokens[found.pattern().as_usize()]))
    }

    pub fn ids_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = u32> {
        self.find(text).map(|(_, token)| token.id)
    }

    pub fn id(&self, content: &str) -> Option<u32> {
        self.tokens.iter().find(|token| token.content == content).map(|token| token.id)
    }

    /// The characters that a control token starts or ends with.
    pub fn edges(&self) -> BTreeSet<char> {
        let ends = |token: &AddedToken| [token.content.chars().next(), token.content.chars().next_back()];
        self.tokens.iter().flat_map(ends).flatten().collect()
    }
}
