//! Making text from a model or a file harmless to print.

use std::fmt::Write;

/// Controls, which start escape sequences or move the cursor, and the marks that reorder text.
fn is_active(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escape_except(text: &str, kept: &[char]) -> String {
    let mut out = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_active(letter) && !kept.contains(&letter) {
            let _ = write!(out, "\\u{:04x}", u32::from(letter));
        } else {
            out.push(letter);
        }
    }
    out
}

/// `text` with its controls written out, bar newlines and tabs. The escapes are JSON's, so JSON keeps its meaning.
pub fn lines(text: &str) -> String {
    escape_except(text, &['\n', '\t'])
}

/// `text` with every control written out, so that it stays on one line.
pub fn field(text: &str) -> String {
    escape_except(text, &[])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_written_out() {
        assert_eq!(lines("a\x1b[2J\r\u{9b}\u{202e}é\n\t"), "a\\u001b[2J\\u000d\\u009b\\u202eé\n\t");
        assert_eq!(field("a\nb"), "a\\u000ab");
    }
}
