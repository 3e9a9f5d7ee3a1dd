//! Ids to text as they arrive.

use std::collections::VecDeque;

use crate::Tokenizer;

/// Turns an answer's tokens into text piece by piece.
///
/// However the tokens are grouped, the pieces join to [`Tokenizer::decode`]'s text, cut before the first stop string to
/// be completed. Part of a character, and text that may become a stop string, are held back until that is settled.
#[derive(Clone, Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    stops: Vec<StopString>,
    /// Special tokens that are written out.
    shown: Vec<u32>,
    /// The bytes of a character that is not yet whole.
    partial: Vec<u8>,
    /// Whole characters that have not been given out.
    held: VecDeque<char>,
    stopped: bool,
}

impl TextStream {
    /// Starts an answer that ends before any of `stop_strings`. Empty ones are ignored.
    pub fn new(tokenizer: &Tokenizer, stop_strings: &[impl AsRef<str>]) -> Self {
        let stops =
            stop_strings.iter().map(AsRef::as_ref).filter(|stop| !stop.is_empty()).map(StopString::new).collect();
        Self {
            tokenizer: tokenizer.clone(),
            stops,
            shown: Vec::new(),
            partial: Vec::new(),
            held: VecDeque::new(),
            stopped: false,
        }
    }

    /// Writes out those of `tokens` that the tokenizer has, even where they are special.
    #[must_use]
    pub fn showing(mut self, tokens: &[&str]) -> Self {
        self.shown.extend(tokens.iter().filter_map(|token| self.tokenizer.token_id(token)));
        self
    }

    /// Reads more tokens, and returns the text that is now certain. Tokens after a stop string are ignored.
    pub fn push(&mut self, ids: &[u32]) -> String {
        for &id in ids {
            if self.stopped {
                break;
            }
            let spell = if self.shown.contains(&id) { Tokenizer::token_bytes } else { Tokenizer::visible_bytes };
            self.partial.extend(spell(&self.tokenizer, id));
            self.read_bytes(self.partial.len() - unfinished_len(&self.partial));
        }
        let in_doubt = if self.stopped { 0 } else { self.stops.iter().map(|stop| stop.matched).max().unwrap_or(0) };
        self.held.drain(..self.held.len().saturating_sub(in_doubt)).collect()
    }

    /// Ends the answer, and returns what was held back.
    pub fn finish(&mut self) -> String {
        self.read_bytes(self.partial.len());
        self.held.drain(..).collect()
    }

    /// Whether a stop string has ended the answer.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    fn read_bytes(&mut self, count: usize) {
        for letter in String::from_utf8_lossy(&self.partial[..count]).chars() {
            if self.stopped {
                break;
            }
            self.held.push_back(letter);
            if let Some(length) = self.stops.iter_mut().filter_map(|stop| stop.advance(letter)).max() {
                self.held.truncate(self.held.len().saturating_sub(length));
                self.stopped = true;
            }
        }
        self.partial.drain(..count);
    }
}

/// How many bytes at the end are the start of a character that more bytes could complete.
fn unfinished_len(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 }
}

/// A Knuth-Morris-Pratt matcher, which always knows how much of its string the text ends with.
#[derive(Clone, Debug)]
struct StopString {
    letters: Vec<char>,
    /// For each prefix, the length of the longest shorter prefix that it ends with.
    fallback: Vec<usize>,
    matched: usize,
}

impl StopString {
    fn new(text: &str) -> Self {
        let mut stop = Self { letters: text.chars().collect(), fallback: vec![0], matched: 0 };
        for letter in text.chars().skip(1) {
            stop.advance(letter);
            stop.fallback.push(stop.matched);
        }
        Self { matched: 0, ..stop }
    }

    /// The string's length, if `letter` completes it.
    fn advance(&mut self, letter: char) -> Option<usize> {
        while self.matched > 0 && self.letters[self.matched] != letter {
            self.matched = self.fallback[self.matched - 1];
        }
        self.matched += usize::from(self.letters[self.matched] == letter);
        (self.matched == self.letters.len()).then_some(self.matched)
    }
}
