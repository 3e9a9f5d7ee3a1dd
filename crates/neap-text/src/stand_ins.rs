//! Hiding, in users' text, the characters that control tokens start and end with.
//!
//! With those replaced one for one by private-use characters, no control token can start or end in users' text, however
//! a template strips, splits or joins it. They are put back once the template's own tokens have been found.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::Error;
use crate::control::ControlTokens;

const PRIVATE_USE: RangeInclusive<char> = '\u{F0000}'..='\u{10FFFD}';
/// The first bytes of those characters in UTF-8, which are far quicker to search for.
const PRIVATE_USE_LEADS: [u8; 2] = [0xF3, 0xF4];

/// Each original with its stand-in. There are only a few, such as `<` and `>`.
#[derive(Clone, Default)]
pub(crate) struct StandIns(Vec<(char, char)>);

impl StandIns {
    /// Gives each of `originals` a stand-in that occurs in none of `texts`.
    pub fn choose<'a>(originals: BTreeSet<char>, texts: impl Iterator<Item = &'a str>) -> Result<Self, Error> {
        let texts = texts.filter(|text| PRIVATE_USE_LEADS.iter().any(|lead| text.as_bytes().contains(lead)));
        let characters = texts.flat_map(str::chars).chain(originals.iter().copied());
        let taken: HashSet<char> = characters.filter(|letter| PRIVATE_USE.contains(letter)).collect();
        let free = PRIVATE_USE.filter(|letter| !taken.contains(letter));
        let pairs: Vec<_> = originals.iter().copied().zip(free).collect();
        if pairs.len() < originals.len() {
            return Err(Error::Render("the messages use every private-use character".to_owned()));
        }
        Ok(Self(pairs))
    }

    /// `value` with stand-ins in every string but the plain names that templates branch on.
    pub fn hide(&self, value: &Value, control: &ControlTokens) -> Value {
        let text = |text: &str| replace(text, self.0.iter().copied()).into_owned();
        let name = |name: &str| -> String {
            let plain = name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            if plain && control.find(name).next().is_none() { name.to_owned() } else { text(name) }
        };
        match value {
            Value::String(string) => Value::String(text(string)),
            Value::Array(items) => items.iter().map(|item| self.hide(item, control)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| match (key.as_str(), field) {
                    ("role" | "type", Value::String(kind)) => (name(key), name(kind).into()),
                    _ => (name(key), self.hide(field, control)),
                })
                .collect(),
            other => other.clone(),
        }
    }

    pub fn original(&self, letter: char) -> char {
        self.0.iter().find(|(_, stand_in)| *stand_in == letter).map_or(letter, |(original, _)| *original)
    }

    pub fn restore<'a>(&self, text: &'a str) -> Cow<'a, str> {
        replace(text, self.0.iter().map(|&(original, stand_in)| (stand_in, original)))
    }
}

fn replace(text: &str, pairs: impl Iterator<Item = (char, char)>) -> Cow<'_, str> {
    pairs.fold(text.into(), |text, (from, to)| {
        if text.contains(from) { text.replace(from, to.encode_utf8(&mut [0; 4])).into() } else { text }
    })
}
