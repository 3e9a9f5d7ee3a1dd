//! The `tojson` filter, writing as Python's `json.dumps` does: models were trained on that spacing and escaping.

use std::fmt::Write;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::{Number, Value};

use crate::stand_ins::StandIns;

const MAX_INDENT: usize = 64;

pub(crate) fn tojson(value: &minijinja::Value, options: &Kwargs, stand_ins: &StandIns) -> Result<String, Error> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    let indent = options.get::<Option<usize>>("indent")?;
    if indent.is_some_and(|indent| indent > MAX_INDENT) {
        return Err(invalid(format!("tojson: indent is above {MAX_INDENT}")));
    }
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("tojson: separators must be a pair".to_owned()))?,
        None => [if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()],
    };
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false);
    let mut value = serde_json::to_value(value).map_err(|error| invalid(format!("tojson: {error}")))?;
    if options.get::<Option<bool>>("sort_keys")?.unwrap_or(false) {
        value.sort_all_objects();
    }
    options.assert_all_used()?;

    let mut writer = Writer { out: String::new(), comma, colon, indent, ensure_ascii, stand_ins };
    writer.value(&value, 0);
    Ok(writer.out)
}

struct Writer<'a> {
    out: String,
    comma: String,
    colon: String,
    indent: Option<usize>,
    ensure_ascii: bool,
    stand_ins: &'a StandIns,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::String(text) => self.string(text),
            Value::Number(number) => self.out += &python_number(number),
            Value::Array(items) => self.members(['[', ']'], items.iter().map(|item| (None, item)), depth),
            Value::Object(fields) => {
                self.members(['{', '}'], fields.iter().map(|(key, item)| (Some(key), item)), depth)
            }
            Value::Null | Value::Bool(_) => self.out += &value.to_string(),
        }
    }

    fn members<'v>(
        &mut self,
        [open, close]: [char; 2],
        members: impl ExactSizeIterator<Item = (Option<&'v String>, &'v Value)>,
        depth: usize,
    ) {
        let count = members.len();
        self.out.push(open);
        for (index, (key, value)) in members.enumerate() {
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.string(key);
                self.out += &self.colon;
            }
            self.value(value, depth + 1);
            if index + 1 < count {
                self.out += &self.comma;
            } else {
                self.new_line(depth);
            }
        }
        self.out.push(close);
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(' ', indent * depth));
        }
    }

    /// A stand-in is escaped if its original would be, and is otherwise kept.
    fn string(&mut self, text: &str) {
        self.out.push('"');
        for letter in text.chars() {
            match self.stand_ins.original(letter) {
                '"' => self.out += "\\\"",
                '\\' => self.out += "\\\\",
                '\n' => self.out += "\\n",
                '\r' => self.out += "\\r",
                '\t' => self.out += "\\t",
                '\u{8}' => self.out += "\\b",
                '\u{c}' => self.out += "\\f",
                original if original < ' ' || (self.ensure_ascii && original > '~') => {
                    for unit in original.encode_utf16(&mut [0; 2]) {
                        let _ = write!(self.out, "\\u{unit:04x}");
                    }
                }
                _ => self.out.push(letter),
            }
        }
        self.out.push('"');
    }
}

/// Rust's `{:?}` turns to exponents at the same sizes as Python, which gives them a sign and two digits.
fn python_number(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    let text = format!("{float:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
