//! Finding tool calls in an answer as it arrives.

use std::collections::HashMap;

use serde_json::value::RawValue;

const TAG: Markers = Markers { open: "<tool_call>", close: "</tool_call>" };
const SECTION: Markers = Markers { open: "<|tool_calls_section_begin|>", close: "<|tool_calls_section_end|>" };
const CALL: Markers = Markers { open: "<|tool_call_begin|>", close: "<|tool_call_end|>" };
const ARGUMENTS: &str = "<|tool_call_argument_begin|>";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Markers {
    open: &'static str,
    close: &'static str,
}

/// A function that the model asks to have run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The model's own name for the call, such as `functions.weather:0`. Only LLaDA2.2's format has one.
    pub id: Option<String>,
    /// The function's name.
    pub name: String,
    /// Its arguments, as the JSON that the model wrote.
    pub arguments: String,
}

/// Takes the tool calls out of an answer, in either of two formats:
///
/// - LLaDA2.0 and 2.1: `<tool_call>{"name": …, "arguments": …}</tool_call>`
/// - LLaDA2.2: `<|tool_call_begin|>functions.NAME:INDEX<|tool_call_argument_begin|>JSON<|tool_call_end|>`, any number of
///   them between `<|tool_calls_section_begin|>` and `<|tool_calls_section_end|>`
///
/// The result is the same however the text is cut into pieces. A call that is malformed or unfinished stays text, and
/// white space that touches a call is dropped.
///
/// ```
/// let mut reader = neap_text::ToolCallReader::default();
/// assert_eq!(reader.push("Let me look.\n<tool_call>\n{\"name\": \"clock\", ").0, "Let me look.");
/// let (text, calls) = reader.push("\"arguments\": {}}\n</tool_call>");
/// assert_eq!((text.as_str(), calls[0].name.as_str(), calls[0].arguments.as_str()), ("", "clock", "{}"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ToolCallReader {
    /// Text that may yet belong to a call. Inside one, it starts with the white space before the opening marker.
    held: String,
    inside: Option<Open>,
    follows_call: bool,
}

#[derive(Clone, Copy, Debug)]
struct Open {
    markers: Markers,
    /// Where the call's body starts in `held`.
    body: usize,
    /// How far `held` has been searched for the call's end.
    searched: usize,
}

impl ToolCallReader {
    /// The tokens that frame calls. A tokenizer may mark them special, so a [`TextStream`](crate::TextStream) that
    /// feeds this reader must [show](crate::TextStream::showing) them.
    pub const MARKERS: [&str; 7] = [TAG.open, TAG.close, SECTION.open, SECTION.close, CALL.open, CALL.close, ARGUMENTS];

    /// Reads more of the answer, and returns the text that is certainly not part of a call and the calls it completed.
    pub fn push(&mut self, piece: &str) -> (String, Vec<ToolCall>) {
        self.held += piece;
        let (mut text, mut calls) = (String::new(), Vec::new());
        while match self.inside {
            None => self.read_outside(&mut text),
            Some(open) => self.read_inside(open, &mut text, &mut calls),
        } {}
        (text, calls)
    }

    /// Ends the answer, and returns what was held back.
    pub fn finish(&mut self) -> String {
        std::mem::take(self).held
    }

    /// Returns whether it passed a marker, and there may be more to read.
    fn read_outside(&mut self, text: &mut String) -> bool {
        if self.follows_call {
            self.held.drain(..self.held.len() - self.held.trim_start().len());
        }
        let starts = [TAG.open, CALL.open, SECTION.open, SECTION.close];
        let rest_and_marker = |rest: &str, marker: &str| rest.starts_with(marker) || marker.starts_with(rest);
        let found = self.held.match_indices('<').find_map(|(at, _)| {
            starts.into_iter().find(|marker| rest_and_marker(&self.held[at..], marker)).map(|marker| (at, marker))
        });
        let certain = self.held[..found.map_or(self.held.len(), |(at, _)| at)].trim_end().len();
        text.extend(self.held.drain(..certain));
        self.follows_call &= certain == 0;

        let Some((at, marker)) = found else { return false };
        let body = at - certain + marker.len();
        if body > self.held.len() {
            return false;
        }
        match [TAG, CALL].into_iter().find(|markers| markers.open == marker) {
            Some(markers) => self.inside = Some(Open { markers, body, searched: body }),
            None => {
                self.held.drain(..body);
                self.follows_call = true;
            }
        }
        true
    }

    fn read_inside(&mut self, open: Open, text: &mut String, calls: &mut Vec<ToolCall>) -> bool {
        let Open { markers, body, searched } = open;
        let Some(end) = self.held[searched..].find(markers.close).map(|at| searched + at) else {
            let searched = self.held.floor_char_boundary(self.held.len().saturating_sub(markers.close.len()));
            self.inside = Some(Open { searched: searched.max(open.searched), ..open });
            return false;
        };
        let (content, after) = (&self.held[body..end], end + markers.close.len());
        let call = if markers == TAG { read_tagged(content) } else { read_sectioned(content) };
        if call.is_none() && ends_inside_string(content) {
            self.inside = Some(Open { searched: after, ..open });
            return true;
        }
        let whole = self.held.drain(..after);
        (self.inside, self.follows_call) = (None, call.is_some());
        match call {
            Some(call) => calls.push(call),
            None => text.extend(whole),
        }
        true
    }
}

/// Whether a closing marker after `json` would be part of an argument.
fn ends_inside_string(json: &str) -> bool {
    let step = |(inside, escaped): (bool, bool), byte| match byte {
        _ if escaped => (inside, false),
        b'\\' => (inside, inside),
        b'"' => (!inside, false),
        _ => (inside, false),
    };
    json.bytes().fold((false, false), step).0
}

fn read_tagged(content: &str) -> Option<ToolCall> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(content).ok()?;
    let name = serde_json::from_str(fields.get("name")?.get()).ok()?;
    let written = fields.get("arguments").map_or("", |arguments| arguments.get());
    // Models sometimes write the arguments as a string that holds JSON.
    let unquoted: Option<String> = serde_json::from_str(written).ok();
    call(None, name, unquoted.as_deref().unwrap_or(written))
}

fn read_sectioned(content: &str) -> Option<ToolCall> {
    let (id, arguments) = content.split_once(ARGUMENTS)?;
    let id = id.trim();
    let name = id.strip_prefix("functions.").unwrap_or(id);
    call(Some(id.to_owned()), name.rsplit_once(':').map_or(name, |(name, _)| name).to_owned(), arguments)
}

fn call(id: Option<String>, name: String, arguments: &str) -> Option<ToolCall> {
    let arguments = Some(arguments.trim()).filter(|json| !matches!(*json, "" | "null")).unwrap_or("{}");
    let is_object = arguments.starts_with('{') && serde_json::from_str::<&RawValue>(arguments).is_ok();
    (is_object && !name.is_empty()).then(|| ToolCall { id, name, arguments: arguments.to_owned() })
}
