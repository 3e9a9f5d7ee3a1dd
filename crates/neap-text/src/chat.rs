//! Messages to a prompt, through the model's Jinja template.

use std::collections::HashSet;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::stand_ins::StandIns;
use crate::{Error, Tokenizer, python, python_json, typescript};

const NAME: &str = "chat_template";

/// A template comes from a downloaded file, so its work is bounded: this many instructions, and more for long chats.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_STRING: u64 = 1_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant` or whatever else the template knows.
    pub role: String,
    /// What they say.
    pub content: String,
    /// Other fields for the template, such as `tool_calls`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), extra: Map::new() }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// An earlier answer.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

/// What a template reads beside the messages.
#[derive(Clone, Debug, PartialEq)]
pub struct ChatOptions {
    /// Ends the prompt by opening the assistant's turn. On by default.
    pub add_generation_prompt: bool,
    /// Variables such as `tools`. Their strings are users' text, like the messages'.
    pub variables: Map<String, Value>,
}

impl ChatOptions {
    /// Offers tools, each `{"type": "function", "function": {"name": …, "description": …, "parameters": …}}`. A template
    /// gets them as they are in `tools`, and as TypeScript declarations in `tools_ts_str`.
    #[must_use]
    pub fn with_tools(mut self, tools: &[Value]) -> Self {
        if !tools.is_empty() {
            self.variables.insert("tools".into(), tools.into());
            self.variables.insert("tools_ts_str".into(), typescript::declare(tools).into());
        }
        self
    }
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self { add_generation_prompt: true, variables: Map::new() }
    }
}

/// A chat template, with the filters, methods and white-space rules that Hugging Face gives it.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Compiles a template's Jinja source.
    pub fn new(source: &str) -> Result<Self, Error> {
        let invalid = |error: minijinja::Error| Error::Template(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        python::imitate(&mut environment);
        environment.add_function("raise_exception", |message: String| -> Result<String, minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        for absent in ["tools", "documents"] {
            environment.add_global(absent, ());
        }
        // Jinja reads every line ending as `\n`, so a template saved on Windows gives the same prompt.
        let source = source.strip_prefix('\u{feff}').unwrap_or(source).replace("\r\n", "\n");
        environment.add_template_owned(NAME, python::without_generation_tags(&source)).map_err(invalid)?;
        Ok(Self { environment })
    }

    /// Defines a variable that holds a control token, such as `eos_token`.
    #[must_use]
    pub fn with_token(mut self, variable: &str, token: &str) -> Self {
        self.environment.add_global(variable.to_owned(), token);
        self
    }

    /// Whether the template shows the model the tools that it is [offered](ChatOptions::with_tools).
    pub fn reads_tools(&self) -> bool {
        let variables = self.environment.get_template(NAME).map(|template| template.undeclared_variables(false));
        variables.is_ok_and(|variables| variables.contains("tools") || variables.contains("tools_ts_str"))
    }

    /// The prompt as text, for reading. It can't tell the template's control tokens from typed ones: see [`Self::encode`].
    pub fn render(&self, messages: &[Message], options: &ChatOptions) -> Result<String, Error> {
        self.run(&context(messages, options), StandIns::default())
    }

    /// The prompt as ids. Only the template's own control tokens become control ids.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>, Error> {
        let control = tokenizer.control();
        let context = context(messages, options);
        let typed = strings(&context);
        let plain = self.run(&context, StandIns::default())?;
        let edges = control.edges();
        if !typed.iter().any(|text| edges.iter().any(|&edge| text.contains(edge))) {
            return tokenizer.encode_trusted(&plain);
        }

        let stand_ins = StandIns::choose(edges, typed.iter().copied().chain([plain.as_str()]))?;
        let guarded = self.run(&stand_ins.hide(&context, control), stand_ins.clone())?;

        // A template that looks for `</think>` in a message doesn't see it behind stand-ins, so the plain prompt is the
        // faithful one whenever none of its control tokens can be a user's.
        let typed_ids: HashSet<u32> = typed.iter().flat_map(|text| control.ids_in(text)).collect();
        if control.ids_in(&plain).eq(control.ids_in(&guarded))
            && !control.ids_in(&plain).any(|id| typed_ids.contains(&id))
        {
            tokenizer.encode_trusted(&plain)
        } else {
            tokenizer.encode_restoring(&guarded, &stand_ins)
        }
    }

    fn run(&self, context: &Value, stand_ins: StandIns) -> Result<String, Error> {
        let mut environment = self.environment.clone();
        let fuel: u64 = strings(context).iter().map(|text| FUEL_PER_STRING + text.len() as u64).sum();
        environment.set_fuel(Some(BASE_FUEL + fuel));
        environment.add_filter("tojson", move |value: &minijinja::Value, options: Kwargs| {
            python_json::tojson(value, &options, &stand_ins)
        });
        let rendered = environment.get_template(NAME).and_then(|template| template.render(Serde(context)));
        rendered.map_err(|error| Error::Render(error.to_string()))
    }
}

fn context(messages: &[Message], options: &ChatOptions) -> Value {
    let mut context = Value::Object(options.variables.clone());
    context["messages"] = json!(messages);
    context["add_generation_prompt"] = options.add_generation_prompt.into();
    context
}

/// Every string in `value`, keys included.
fn strings(value: &Value) -> Vec<&str> {
    let (mut found, mut waiting) = (Vec::new(), vec![value]);
    while let Some(value) = waiting.pop() {
        match value {
            Value::String(text) => found.push(text.as_str()),
            Value::Array(items) => waiting.extend(items),
            Value::Object(fields) => {
                found.extend(fields.keys().map(String::as_str));
                waiting.extend(fields.values());
            }
            _ => {}
        }
    }
    found
}
