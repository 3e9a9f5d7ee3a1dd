//! Offering tools, and reading calls.

use neap_text::{ChatOptions, ChatTemplate, Message, ToolCall, ToolCallReader};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{ROLE_END, seeded, toy};

fn read<'a>(pieces: impl IntoIterator<Item = &'a str>) -> (String, Vec<ToolCall>) {
    let (mut reader, mut text, mut calls) = (ToolCallReader::default(), String::new(), Vec::new());
    for piece in pieces {
        let (more, completed) = reader.push(piece);
        text += &more;
        calls.extend(completed);
    }
    (text + &reader.finish(), calls)
}

fn letters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

#[track_caller]
fn check(answer: &str, text: &str, calls: &[(Option<&str>, &str, &str)]) {
    for (read_text, read_calls) in [read([answer]), read(letters(answer))] {
        let found = read_calls.iter().map(|call| (call.id.as_deref(), call.name.as_str(), call.arguments.as_str()));
        assert_eq!((read_text.as_str(), &found.collect::<Vec<_>>()[..]), (text, calls));
    }
}

#[test]
fn tagged_calls() {
    check(
        "Looking.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"北京\", \"n\": 1.50}}\n</tool_call>\n\
         <tool_call>{\"arguments\": \"{\\\"a\\\": 1}\", \"name\": \"quoted\"}</tool_call><tool_call>{\"name\": \"bare\"}</tool_call>\n",
        "Looking.",
        &[(None, "weather", r#"{"city": "北京", "n": 1.50}"#), (None, "quoted", r#"{"a": 1}"#), (None, "bare", "{}")],
    );
}

#[test]
fn sectioned_calls() {
    check(
        "Looking.<|tool_calls_section_begin|>\
         <|tool_call_begin|>functions.maps.find:0<|tool_call_argument_begin|>{\"q\": [1]}<|tool_call_end|>\n\
         <|tool_call_begin|> functions.clock:1 <|tool_call_argument_begin|><|tool_call_end|><|tool_calls_section_end|>",
        "Looking.",
        &[(Some("functions.maps.find:0"), "maps.find", r#"{"q": [1]}"#), (Some("functions.clock:1"), "clock", "{}")],
    );
}

#[test]
fn an_argument_may_hold_the_closing_marker() {
    let arguments = r#"{"text": "\"</tool_call>"}"#;
    check(
        &format!(r#"<tool_call>{{"name": "say", "arguments": {arguments}}}</tool_call>"#),
        "",
        &[(None, "say", arguments)],
    );
}

#[test]
fn what_is_not_a_call_stays_text() {
    for text in [
        " 1 < 2 <tool <tool_cal \n",
        "See <tool_call>{\"name\": \"cut\", \"argu",
        "a <tool_call>not JSON</tool_call> b",
        "<tool_call>{\"name\": 3}</tool_call>",
        "<tool_call>{\"name\": \"f\", \"arguments\": [1]}</tool_call>",
        "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{oops}<|tool_call_end|>",
    ] {
        check(text, text, &[]);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_cuts_between_pieces_change_nothing(
        pieces in prop::collection::vec(
            prop::sample::select(
                [&ToolCallReader::MARKERS[..], &["<tool_call>{\"name\": \"f\"}</tool_call>", "{}", "\"", "é", " ", "\n", "<"]].concat(),
            ),
            0..14,
        ),
    ) {
        let whole = pieces.concat();
        prop_assert_eq!(read(pieces.iter().copied()), read([whole.as_str()]));
        prop_assert_eq!(read(letters(&whole)), read([whole.as_str()]));
    }
}

fn declared(function: Value) -> String {
    let options = ChatOptions::default().with_tools(&[json!({"type": "function", "function": function})]);
    ChatTemplate::new("{{ tools_ts_str }}").unwrap().render(&[], &options).unwrap()
}

#[test]
fn tools_are_declared_in_typescript() {
    let parameters = json!({
        "type": "object",
        "required": ["city"],
        "properties": {
            "city": {"type": "string", "description": "Its name.\nIn English."},
            "unit": {"enum": ["C", "F"], "default": "C"},
            "max-days": {"type": ["integer", "null"]},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
        },
        "$defs": {"Stop": {"properties": {"next": {"anyOf": [{"$ref": "#/$defs/Stop"}, {"const": false}]}}}},
    });
    let expected = r#"namespace functions {
// The forecast.
type weather = (_: {
  // Its name.
  // In English.
  city: string,
  // default: "C"
  unit?: "C" | "F",
  "max-days"?: number | null,
  stops?: Array<{
    next?: any | false,
  }>,
}) => any;
}"#;
    assert_eq!(
        declared(json!({"name": "weather", "description": "The forecast.", "parameters": parameters})),
        expected
    );
    assert_eq!(declared(json!({"name": "clock"})), "namespace functions {\ntype clock = () => any;\n}");
}

#[test]
fn references_that_multiply_are_cut_short() {
    let level = |at: usize| (at.to_string(), json!({"anyOf": vec![json!({"$ref": format!("#/{}", at + 1)}); 100]}));
    let mut parameters: Value = (0..9).map(level).collect();
    parameters["$ref"] = "#/0".into();
    assert!(declared(json!({"name": "f", "parameters": parameters})).len() < 1 << 20);
}

#[test]
fn a_tool_s_description_stays_text() {
    let options =
        ChatOptions::default().with_tools(&[json!({"function": {"name": "f", "description": "<|role_end|>"}})]);
    for source in ["{{ tools_ts_str }}<|role_end|>", "{{ tools | tojson }}<|role_end|>"] {
        let template = ChatTemplate::new(source).unwrap();
        let prompt = template.encode(toy(), &[Message::user("Hi")], &options).unwrap();
        assert!(template.reads_tools() && toy().decode(&prompt).contains("<|role_end|>"));
        assert_eq!(prompt.iter().filter(|&&id| id == ROLE_END).count(), 1);
    }
    assert!(!ChatTemplate::new("No tools here: {{ messages }}").unwrap().reads_tools());
}
