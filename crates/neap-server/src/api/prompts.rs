//! Messages, tools and prompts, as clients send them.

use neap::{Message, Prompt};
use serde_json::{Map, Value};

use super::fields::{Fields, read};
use crate::failure::{Failure, Result};

pub(super) fn messages(fields: &mut Fields) -> Result<Prompt> {
    let messages: Vec<Value> = fields.require("messages")?;
    if messages.is_empty() {
        return Err(Failure::invalid("messages", "is empty"));
    }
    let messages = messages.into_iter().enumerate().map(|(at, value)| message(&format!("messages[{at}]"), value));
    messages.collect::<Result<_>>().map(Prompt::Messages)
}

fn message(name: &str, value: Value) -> Result<Message> {
    let mut extra: Map<String, Value> = read(name, value)?;
    extra.retain(|_, value| !value.is_null());
    // No template reads these, so the model would answer as if they had not been sent.
    if let Some(key) = ["audio", "function_call"].into_iter().find(|key| extra.contains_key(*key)) {
        return Err(Failure::unsupported(&format!("{name}.{key}"), "is not supported"));
    }
    let role = match extra.remove("role").as_ref().and_then(Value::as_str) {
        Some("system" | "developer") => "system",
        Some("user") => "user",
        Some("assistant") => "assistant",
        Some("tool") => "tool",
        _ => {
            return Err(Failure::invalid(
                &format!("{name}.role"),
                "must be system, developer, user, assistant or tool",
            ));
        }
    };
    let name = format!("{name}.content");
    let content = match extra.remove("content") {
        Some(Value::String(text)) => text,
        Some(Value::Array(parts)) => {
            let parts = parts.iter().enumerate().map(|(at, part)| text_part(&format!("{name}[{at}]"), part));
            parts.collect::<Result<Vec<_>>>()?.join("\n")
        }
        None if role == "assistant" => String::new(),
        _ => return Err(Failure::invalid(&name, "must be a string or a list of text parts")),
    };
    Ok(Message { role: role.into(), content, extra })
}

fn text_part<'a>(name: &str, part: &'a Value) -> Result<&'a str> {
    match part["type"].as_str() {
        Some(kind @ ("text" | "refusal")) => {
            part[kind].as_str().ok_or_else(|| Failure::invalid(&format!("{name}.{kind}"), "must be a string"))
        }
        _ => Err(Failure::unsupported(name, format!("has the type {}, but only text is supported", part["type"]))),
    }
}

/// The tools that the model is offered.
pub(super) fn tools(fields: &mut Fields) -> Result<Vec<Value>> {
    let tools: Vec<Value> = fields.take("tools")?.unwrap_or_default();
    for (at, tool) in tools.iter().enumerate() {
        if tool["type"] != "function" || !tool["function"]["name"].is_string() {
            return Err(Failure::invalid(&format!("tools[{at}]"), "must have the type function, and a function.name"));
        }
        if tool["function"]["strict"] == true {
            let name = format!("tools[{at}].function.strict");
            return Err(Failure::unsupported(&name, "is not supported: arguments are not held to their schema"));
        }
    }
    match fields.take::<Value>("tool_choice")? {
        Some(choice) if choice == "none" => Ok(Vec::new()),
        Some(choice) if choice != "auto" => {
            Err(Failure::unsupported("tool_choice", "is not supported, except as \"auto\" or \"none\""))
        }
        _ => Ok(tools),
    }
}

/// A string, a list of token ids, or a list of either.
pub(super) fn prompts(fields: &mut Fields) -> Result<Vec<Prompt>> {
    let single = |value| match value {
        Value::String(text) if !text.is_empty() => Ok(Prompt::Completion(text)),
        Value::Array(ids) if !ids.is_empty() => read("prompt", ids.into()).map(Prompt::Ids),
        _ => Err(Failure::invalid("prompt", "must be a string, a list of token ids or a list of those, and not empty")),
    };
    match fields.require("prompt")? {
        Value::Array(items) if items.first().is_some_and(|first| !first.is_number()) => {
            items.into_iter().map(single).collect()
        }
        value => Ok(vec![single(value)?]),
    }
}
