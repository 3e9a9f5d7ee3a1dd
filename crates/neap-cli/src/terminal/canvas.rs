//! Drawing an answer that grows, followed by a draft that keeps changing.
//!
//! Each frame goes back to the row in which the final text ends and draws from there. Earlier rows are never touched, so
//! they can scroll away, and the terminal does the wrapping, so copied text has no added line breaks. A frame leaves no
//! mode set and the cursor on a fresh line: there is nothing to restore after Ctrl-C.

use unicode_width::UnicodeWidthChar;

use super::escape;

const CLEAR_TO_RIGHT: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";
const RESET: &str = "\x1b[0m";
const TAB_STOP: usize = 8;

/// How a piece of the draft is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ink {
    Mask,
    /// Written by an earlier step.
    Draft,
    /// Written by this step.
    Fresh,
}

impl Ink {
    fn code(self) -> &'static str {
        match self {
            Self::Mask => "\x1b[2m",
            Self::Draft => "\x1b[36m",
            Self::Fresh => "\x1b[1;32m",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

#[derive(Debug)]
pub struct Canvas {
    colour: bool,
    /// The final text in the row where it ends.
    open_row: String,
    /// How far below that row the cursor is.
    depth: usize,
}

impl Canvas {
    pub fn new(colour: bool) -> Self {
        Self { colour, open_row: String::new(), depth: 0 }
    }

    /// What to print to add `text` to the answer and replace the draft. A draft too tall for the screen is cut short.
    pub fn frame(&mut self, text: &str, draft: &[(Ink, String)], size: Size) -> String {
        let mut pen = Pen { columns: size.columns.max(2), last_row: usize::MAX, ..Pen::default() };
        if self.depth > 0 {
            pen.out = format!("\x1b[{}A", self.depth);
        }
        pen.out.push('\r');
        pen.row_start = pen.out.len();
        pen.write(&self.open_row);
        pen.write(text);
        self.open_row = pen.out[pen.row_start..].to_owned();

        let open = pen.row;
        pen.last_row = open + size.rows.saturating_sub(2);
        for (ink, text) in draft {
            let (start, end) = if self.colour { (ink.code(), RESET) } else { ("", "") };
            pen.out += start;
            pen.write(text);
            pen.out += end;
        }
        if pen.column > 0 {
            pen.next_row("\r\n");
        }
        self.depth = pen.row - open;
        pen.out + CLEAR_BELOW
    }
}

/// Writes over what is on the screen, and follows where the cursor goes.
#[derive(Default)]
struct Pen {
    out: String,
    columns: usize,
    column: usize,
    row: usize,
    /// Where in `out` the present row starts.
    row_start: usize,
    last_row: usize,
    out_of_room: bool,
}

impl Pen {
    fn write(&mut self, text: &str) {
        for letter in escape::lines(&text.replace('\r', "")).chars() {
            match letter {
                // A tab would skip over old text instead of covering it.
                '\t' => (self.column % TAB_STOP..TAB_STOP).for_each(|_| self.put(' ')),
                _ => self.put(letter),
            }
        }
    }

    fn put(&mut self, letter: char) {
        let width = letter.width().unwrap_or(0);
        let wraps = self.column + width > self.columns;
        self.out_of_room |= (wraps || letter == '\n') && self.row == self.last_row;
        if self.out_of_room {
            return;
        }
        if letter == '\n' {
            return self.next_row("\r\n");
        }
        if wraps {
            self.next_row("");
        }
        self.out.push(letter);
        self.column += width;
    }

    fn next_row(&mut self, line_break: &str) {
        // In a full row the cursor is still on the last character, which clearing would erase.
        if self.column < self.columns {
            self.out += CLEAR_TO_RIGHT;
        }
        self.out += line_break;
        (self.column, self.row, self.row_start) = (0, self.row + 1, self.out.len());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SIZE: Size = Size { columns: 9, rows: 4 };

    fn terminal() -> vt100::Parser {
        let [rows, columns] = [SIZE.rows, SIZE.columns].map(|count| (count as u16).try_into().unwrap());
        vt100::Parser::new(rows, columns, 1000)
    }

    /// Every row that the terminal holds, those that scrolled away too.
    fn rows(terminal: &mut vt100::Parser) -> Vec<String> {
        terminal.process("\r\n".repeat(SIZE.rows * 2).as_bytes());
        let screen = terminal.screen_mut();
        screen.set_scrollback(usize::MAX);
        let mut rows: Vec<String> = (0..=screen.scrollback())
            .rev()
            .map(|back| {
                screen.set_scrollback(back);
                screen.rows(0, SIZE.columns as u16).next().unwrap().trim_end().to_owned()
            })
            .collect();
        while rows.pop_if(|row| row.is_empty()).is_some() {}
        rows
    }

    #[test]
    fn the_draft_follows_the_text_and_is_replaced() {
        let (mut canvas, mut terminal) = (Canvas::new(true), terminal());
        terminal.process(canvas.frame("one ", &[(Ink::Mask, "........".into())], SIZE).as_bytes());
        assert_eq!(terminal.screen().contents(), "one ........");
        terminal.process(canvas.frame("two", &[(Ink::Fresh, "!".into())], SIZE).as_bytes());
        assert_eq!(terminal.screen().contents(), "one two!");
    }

    #[test]
    fn a_model_cannot_send_control_sequences() {
        let frame =
            Canvas::new(false).frame("\x1b]0;x\x07", &[(Ink::Draft, "\u{9b}2J".into())], Size { columns: 80, rows: 4 });
        assert_eq!(frame, "\r\\u001b]0;x\\u0007\\u009b2J\x1b[K\r\n\x1b[J");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_screen_ends_as_if_only_the_text_was_printed(
            frames in prop::collection::vec(("[ab 你🦀\n]{0,25}", "[xy世\n\t]{0,60}"), 0..8),
        ) {
            let (mut canvas, mut drawn, mut printed) = (Canvas::new(true), terminal(), terminal());
            for (text, draft) in frames {
                drawn.process(canvas.frame(&text, &[(Ink::Draft, draft)], SIZE).as_bytes());
                printed.process(text.replace('\n', "\r\n").as_bytes());
            }
            drawn.process(canvas.frame("", &[], SIZE).as_bytes());
            prop_assert_eq!(rows(&mut drawn), rows(&mut printed));
        }
    }
}
