//! Tools as TypeScript declarations, which is how LLaDA2.2's template takes them.

use std::collections::HashSet;

use serde_json::{Map, Value};

/// References are written out in place, and may lead to ever more. Past these bounds they become `any`.
const MAX_NESTED_REFERENCES: usize = 6;
const MAX_REFERENCED_BYTES: usize = 1 << 20;
const CONSTRAINTS: [&str; 9] =
    ["default", "format", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];

/// Declares `tools`, each `{"type": "function", "function": {"name", "description", "parameters"}}`.
pub(crate) fn declare(tools: &[Value]) -> String {
    let mut text = "namespace functions {\n".to_owned();
    let mut referenced = 0;
    for tool in tools {
        let function = tool.get("function").unwrap_or(tool);
        let (name, root) = (function["name"].as_str().unwrap_or_default(), &function["parameters"]);
        let parameters = Writer { root, open: Vec::new(), referenced: &mut referenced }.type_of(root, 0);
        let parameters = if root.is_null() { String::new() } else { format!("_: {parameters}") };
        text += &format!("{}type {name} = ({parameters}) => any;\n", comment(function, ""));
    }
    text + "}"
}

fn comment(schema: &Value, indent: &str) -> String {
    let description = schema["description"].as_str().unwrap_or_default().lines().map(str::to_owned);
    let constraints = CONSTRAINTS.iter().filter_map(|key| Some(format!("{key}: {}", schema.get(key)?)));
    description.chain(constraints).map(|line| format!("{indent}// {line}\n")).collect()
}

struct Writer<'a> {
    root: &'a Value,
    /// The references being written out.
    open: Vec<&'a str>,
    /// The size of the schemas that references have led to, in all tools.
    referenced: &'a mut usize,
}

impl<'a> Writer<'a> {
    fn type_of(&mut self, schema: &'a Value, depth: usize) -> String {
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let has_room = self.open.len() < MAX_NESTED_REFERENCES && *self.referenced < MAX_REFERENCED_BYTES;
            let target = target.filter(|_| has_room && !self.open.contains(&reference));
            *self.referenced += target.map_or(0, |target| target.to_string().len());
            self.open.push(reference);
            let written = target.map_or("any".into(), |target| self.type_of(target, depth));
            self.open.pop();
            return written;
        }
        if let Some(value) = schema.get("const") {
            return value.to_string();
        }
        if let Some(values) = schema["enum"].as_array() {
            return values.iter().map(Value::to_string).collect::<Vec<_>>().join(" | ");
        }
        for (key, joint) in [("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")] {
            if let Some(schemas) = schema[key].as_array() {
                return schemas.iter().map(|schema| self.type_of(schema, depth)).collect::<Vec<_>>().join(joint);
            }
        }
        match &schema["type"] {
            Value::Array(kinds) => {
                let mut kinds: Vec<_> = kinds.iter().filter_map(Value::as_str).collect();
                kinds.sort_by_key(|&kind| (kind == "null", kind));
                kinds.dedup();
                kinds.iter().map(|kind| self.named(kind, schema, depth)).collect::<Vec<_>>().join(" | ")
            }
            Value::String(kind) => self.named(kind, schema, depth),
            _ if schema["properties"].is_object() => self.named("object", schema, depth),
            _ => "any".into(),
        }
    }

    fn named(&mut self, kind: &str, schema: &'a Value, depth: usize) -> String {
        match (kind, schema["properties"].as_object()) {
            ("string" | "number" | "boolean" | "null", _) => kind.into(),
            ("integer", _) => "number".into(),
            ("array", _) => format!("Array<{}>", self.type_of(&schema["items"], depth)),
            ("object", Some(properties)) => self.object(properties, &schema["required"], depth),
            ("object", None) => format!("Record<string, {}>", self.type_of(&schema["additionalProperties"], depth)),
            _ => "any".into(),
        }
    }

    fn object(&mut self, properties: &'a Map<String, Value>, required: &Value, depth: usize) -> String {
        if properties.is_empty() {
            return "{}".into();
        }
        let required: HashSet<_> = required.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let (indent, mut text) = ("  ".repeat(depth + 1), "{\n".to_owned());
        for (name, schema) in properties {
            let mark = if required.contains(name.as_str()) { "" } else { "?" };
            let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            let name = if is_plain { name.clone() } else { Value::from(name.as_str()).to_string() };
            text +=
                &format!("{}{indent}{name}{mark}: {},\n", comment(schema, &indent), self.type_of(schema, depth + 1));
        }
        text + &indent[2..] + "}"
    }
}
