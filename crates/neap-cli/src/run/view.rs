//! Showing an answer as it is written.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use neap::{Answer, Draft, Stream, Tokenizer, Update};

use crate::terminal::canvas::{Canvas, Ink, Size};
use crate::terminal::{escape, write_raw};

const MASK: &str = " ░░";
const PART_OF_A_CHARACTER: &str = "░";

type Step = neap::Result<Option<Update>>;

enum Screen {
    /// Takes final text as the model wrote it.
    Pipe,
    /// A terminal that can't move its cursor.
    Dumb,
    Live(Canvas),
}

/// Shows text, or token ids if there is no tokenizer.
pub struct View<'a> {
    screen: Screen,
    tokenizer: Option<&'a Tokenizer>,
    step_delay: Duration,
    ends_in_newline: bool,
}

impl<'a> View<'a> {
    pub fn new(tokenizer: Option<&'a Tokenizer>, step_delay: Duration) -> Self {
        let screen = if !io::stdout().is_terminal() {
            Screen::Pipe
        } else if std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
            Screen::Dumb
        } else {
            Screen::Live(Canvas::new(console::colors_enabled()))
        };
        Self { screen, tokenizer, step_delay, ends_in_newline: false }
    }

    /// Runs `stream` to its end.
    pub fn show(self, mut stream: Stream) -> Result<Answer> {
        self.show_steps(&mut stream, Stream::step)?;
        Ok(stream.finish()?)
    }

    /// Shows steps for as long as `step` takes them. Only final text is left on the screen, even after an error.
    pub fn show_steps(mut self, stream: &mut Stream, step: impl FnMut(&mut Stream) -> Step) -> Result<()> {
        let outcome = self.follow(stream, step);
        let closed = match self.screen {
            Screen::Live(_) => self.draw("", &[]),
            _ if self.ends_in_newline || (outcome.is_err() && stream.tokens().is_empty()) => Ok(()),
            _ => self.draw("\n", &[]),
        };
        outcome.and(closed)
    }

    fn follow(&mut self, stream: &mut Stream, mut step: impl FnMut(&mut Stream) -> Step) -> Result<()> {
        while let Some(update) = step(stream)? {
            let text = self.final_text(stream, &update);
            if matches!(self.screen, Screen::Live(_)) && update.finish_reason.is_none() {
                self.draw(&text, &self.draft(stream, &update.draft))?;
                std::thread::sleep(self.step_delay);
            } else {
                self.draw(&text, &[])?;
            }
        }
        Ok(())
    }

    fn draw(&mut self, text: &str, draft: &[(Ink, String)]) -> Result<()> {
        if !text.is_empty() {
            self.ends_in_newline = text.ends_with('\n');
        }
        match &mut self.screen {
            Screen::Pipe => write_raw(text),
            Screen::Dumb => write_raw(&escape::lines(text)),
            Screen::Live(canvas) => {
                let (rows, columns) = console::Term::stdout().size();
                write_raw(&canvas.frame(text, draft, Size { columns: columns.into(), rows: rows.into() }))
            }
        }
    }

    fn final_text(&self, stream: &Stream, update: &Update) -> String {
        if self.tokenizer.is_some() {
            return update.text.clone();
        }
        let first = stream.tokens().len() - update.tokens.len();
        (first..).zip(&update.tokens).map(|(index, &id)| list_item(index, id)).collect()
    }

    /// The part of the active block that isn't final, up to where the answer would end.
    fn draft(&self, stream: &Stream, draft: &Draft) -> Vec<(Ink, String)> {
        let prompt = stream.prompt().len();
        let open = prompt + stream.tokens().len()..prompt + stream.gen_length();
        let slots = (draft.start..).zip(draft.slots.iter().zip(&draft.input));
        let mut bytes = Vec::new();
        for (position, (slot, &before)) in slots.filter(|(position, _)| open.contains(position)) {
            let (ink, spelling) = match slot.token() {
                None => (Ink::Mask, MASK.into()),
                Some(id) if stream.end_ids().contains(&id) => break,
                Some(id) => {
                    let text = self.tokenizer.map(|tokenizer| tokenizer.visible_bytes(id).to_vec());
                    let ink = if id == before { Ink::Draft } else { Ink::Fresh };
                    (ink, text.unwrap_or_else(|| list_item(position - prompt, id).into()))
                }
            };
            bytes.extend(spelling.into_iter().map(|byte| (ink, byte)));
        }
        characters(&bytes)
    }
}

/// Ids are listed as `--prompt-ids` takes them.
fn list_item(index: usize, id: u32) -> String {
    if index == 0 { id.to_string() } else { format!(",{id}") }
}

/// Joins bytes into runs of one ink. A character that is not yet whole is shown as masked.
fn characters(inked: &[(Ink, u8)]) -> Vec<(Ink, String)> {
    let mut runs: Vec<(Ink, String)> = Vec::new();
    let mut add = |ink, text: &str| match runs.last_mut() {
        Some((last, run)) if *last == ink => run.push_str(text),
        _ => runs.push((ink, text.to_owned())),
    };
    let (inks, bytes): (Vec<Ink>, Vec<u8>) = inked.iter().copied().unzip();
    let mut start = 0;
    for chunk in bytes.utf8_chunks() {
        for (offset, letter) in chunk.valid().char_indices() {
            add(inks[start + offset], letter.encode_utf8(&mut [0; 4]));
        }
        if !chunk.invalid().is_empty() {
            add(Ink::Mask, PART_OF_A_CHARACTER);
        }
        start += chunk.valid().len() + chunk.invalid().len();
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_shows_once_its_bytes_are_all_written() {
        let inked =
            [(Ink::Draft, b'a'), (Ink::Draft, 0xC3), (Ink::Fresh, 0xA9), (Ink::Fresh, b'b'), (Ink::Fresh, 0xC3)];
        assert_eq!(characters(&inked), [(Ink::Draft, "aé".into()), (Ink::Fresh, "b".into()), (Ink::Mask, "░".into())]);
    }
}
