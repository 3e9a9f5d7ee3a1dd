//! Tool calls, from a scripted model.

use neap::Limits;
use serde_json::{Value, json};

use crate::harness::*;
use crate::scripted::writing;

const TAGGED: [&str; 9] = [
    "One moment.\n",
    "<tool_call>",
    "\n{\"name\": \"wea",
    "ther\", \"arguments\"",
    ": {\"city\"",
    ": \"Oslo\"}}\n",
    "</tool_call>",
    "\n<tool_call>{\"name\": \"clock\", ",
    "\"arguments\": {}}</tool_call>\n",
];
const SECTIONED: [&str; 10] = [
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "functions.wea",
    "ther:0",
    "<|tool_call_argument_begin|>",
    "{\"city\"",
    ": \"Os",
    "lo\"}",
    "<|tool_call_end|>",
    "<|tool_calls_section_end|>",
];

fn scripted(pieces: &[&str]) -> Running {
    serve(writing(pieces), Limits::default(), 0, |_| {})
}

/// The reply's text, calls and finish reason. Blocks of 4 make each call span at least two.
fn ask(server: &Running, mut fields: Value) -> (Value, Vec<Value>, Value) {
    let tool = |name| json!({"type": "function", "function": {"name": name, "parameters": {"type": "object"}}});
    (fields["tools"], fields["block_length"]) = (json!([tool("weather"), tool("clock")]), 4.into());
    let response = server.post(CHAT, &asking("Rain?", fields.clone()));
    assert_eq!(response.status, 200, "{}", response.body);
    let list = |calls: &Value| calls.as_array().cloned().unwrap_or_default();
    if fields["stream"] != true {
        let choice = &response.json()["choices"][0];
        return (
            choice["message"]["content"].clone(),
            list(&choice["message"]["tool_calls"]),
            choice["finish_reason"].clone(),
        );
    }
    let chunks = response.chunks();
    let calls: Vec<_> = chunks.iter().flat_map(|chunk| list(&chunk["choices"][0]["delta"]["tool_calls"])).collect();
    assert!(calls.iter().enumerate().all(|(index, call)| call["index"] == index));
    let text = Some(response.content()).filter(|text| !text.is_empty());
    (text.into(), calls, chunks[chunks.len() - 1]["choices"][0]["finish_reason"].clone())
}

fn weather() -> Value {
    json!({"name": "weather", "arguments": "{\"city\": \"Oslo\"}"})
}

#[test]
fn tagged_calls_that_span_blocks_arrive_in_tool_calls() {
    let server = scripted(&TAGGED);
    for is_streamed in [false, true] {
        let (text, calls, reason) = ask(&server, json!({"stream": is_streamed}));
        assert_eq!((text, reason), (json!("One moment."), json!("tool_calls")));
        let functions: Vec<_> = calls.iter().map(|call| call["function"].clone()).collect();
        assert_eq!(functions, [weather(), json!({"name": "clock", "arguments": "{}"})]);
        assert!(calls[0]["id"] != calls[1]["id"] && calls[0]["type"] == "function");
    }
    assert_eq!(ask(&server, json!({"parallel_tool_calls": false})).1.len(), 1);
}

#[test]
fn so_does_a_call_in_special_tokens() {
    let server = scripted(&SECTIONED);
    for is_streamed in [false, true] {
        let (text, calls, reason) =
            ask(&server, json!({"stream": is_streamed, "decoder": "2.2", "editing_threshold": 0.9}));
        assert_eq!((text, reason, calls.len()), (Value::Null, json!("tool_calls"), 1));
        assert_eq!((&calls[0]["id"], &calls[0]["function"]), (&json!("functions.weather:0"), &weather()));
    }
}

#[test]
fn a_call_that_is_cut_short_or_not_on_offer_stays_text() {
    let server = scripted(&TAGGED);
    assert_eq!(ask(&server, json!({"max_tokens": 4})), (json!(TAGGED[..4].concat()), vec![], json!("length")));
    assert_eq!(ask(&server, json!({"tool_choice": "none"})), (json!(TAGGED.concat()), vec![], json!("stop")));
}

#[test]
fn the_template_gets_the_tools_the_call_and_its_result() {
    let server = scripted(&["Sunny."]);
    let messages = json!([
        {"role": "assistant", "content": null, "tool_calls": [{"id": "one", "type": "function", "function": weather()}]},
        {"role": "tool", "tool_call_id": "one", "content": [{"type": "text", "text": "21"}]},
    ]);
    let tools = json!([{"type": "function", "function": {"name": "clock"}}]);
    let body = json!({"messages": messages, "tools": tools, "stream": true, "trace": true, "block_length": 256});
    let chunks = server.post(CHAT, &body).chunks();
    let prompt = chunks[1]["step"]["slots"].as_array().unwrap().iter().filter(|slot| slot["state"] == "prompt");
    assert_eq!(
        prompt.map(|slot| slot["text"].as_str().unwrap()).collect::<String>(),
        "namespace functions {\ntype clock = () => any;\n}<role>assistant</role>one{\"city\": \"Oslo\"}<|role_end|>\
         <role>tool</role>21one<|role_end|><role>assistant</role>"
    );
}
