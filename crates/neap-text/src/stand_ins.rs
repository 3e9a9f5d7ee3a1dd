//! Hiding, in users' text, the characters that control tokens start and end with.
//!
//! With those replaced one for one by private-use characters, no control token can start or end in users' text, however
//! a template strips, splits or joins it. They are put back once the template's own tokens have been found.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::Error;
use crate::control::ControlTokens;

const PRIVATE_USE: RangeInclusive<char> = '\u{F0000}'..='\u{10FFFD}';

#[derive(Clone, Default)]
pub(crate) struct StandIns {
    by_original: HashMap<char, char>,
    by_stand_in: HashMap<char, char>,
}

impl StandIns {
    /// Gives each of `originals` a stand-in that occurs in none of `texts`.
    pub fn choose<'a>(originals: BTreeSet<char>, texts: impl Iterator<Item = &'a str>) -> Result<Self, Error> {
        let characters = texts.flat_map(str::chars).chain(originals.iter().copied());
        let taken: HashSet<char> = characters.filter(|letter| PRIVATE_USE.contains(letter)).collect();
        let free = PRIVATE_USE.filter(|letter| !taken.contains(letter));
        let by_original: HashMap<char, char> = originals.iter().copied().zip(free).collect();
        if by_original.len() < originals.len() {
            return Err(Error::Render("the messages use every private-use character".to_owned()));
        }
        let by_stand_in = by_original.iter().map(|(&original, &stand_in)| (stand_in, original)).collect();
        Ok(Self { by_original, by_stand_in })
    }

    /// `value` with stand-ins in every string but the plain names that templates branch on.
    pub fn hide(&self, value: &Value, control: &ControlTokens) -> Value {
        let text = |text: &str| text.chars().map(|letter| *self.by_original.get(&letter).unwrap_or(&letter)).collect();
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
        if PRIVATE_USE.contains(&letter) { *self.by_stand_in.get(&letter).unwrap_or(&letter) } else { letter }
    }

    pub fn restore(&self, text: &str) -> String {
        text.chars().map(|letter| self.original(letter)).collect()
    }
}
