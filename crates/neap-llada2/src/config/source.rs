//! Typed access to the keys of a JSON file or of GGUF metadata, with errors that name the file and the key.

use std::path::{Path, PathBuf};

use neap_weights::gguf::{self, Metadata};
use serde_json::{Map, Value};

use super::keys::{ARCHITECTURE, Key};
use crate::object::Object;
use crate::{Error, Result};

/// Longer GGUF arrays are a tokenizer's, and are not settings.
const LONGEST_LIST: usize = 256;

pub struct Source<'a> {
    path: PathBuf,
    keys: Keys<'a>,
}

enum Keys<'a> {
    Json(Map<String, Value>),
    Gguf(&'a Metadata),
}

impl<'a> Source<'a> {
    pub fn json(path: PathBuf, Object(object): Object) -> Self {
        Self { path, keys: Keys::Json(object) }
    }

    pub fn gguf(path: &Path, metadata: &'a Metadata) -> Self {
        Self { path: path.into(), keys: Keys::Gguf(metadata) }
    }

    /// The names that `key` may have here. The first that is present counts.
    fn names(&self, key: Key) -> Vec<String> {
        match self.keys {
            Keys::Gguf(metadata) => {
                let architecture = metadata.get(ARCHITECTURE.gguf[0]).and_then(gguf::Value::as_str).unwrap_or_default();
                key.gguf.iter().map(|name| Key::in_gguf(name, architecture)).collect()
            }
            // Newer configs nest the rope's keys under `rope_parameters`, and older ones say `type` for `rope_type`.
            // People add `rope_scaling` to either kind, so it wins.
            Keys::Json(_) => match (key.json, key.json.strip_prefix("rope_scaling.")) {
                ("", _) => Vec::new(),
                ("rope_theta" | "partial_rotary_factor", _) => {
                    vec![format!("rope_parameters.{}", key.json), key.json.into()]
                }
                (_, Some(inner)) => ["rope_scaling", "rope_parameters"]
                    .iter()
                    .flat_map(|outer| [inner, inner.trim_start_matches("rope_")].map(|name| format!("{outer}.{name}")))
                    .collect(),
                (name, None) => vec![name.into()],
            },
        }
    }

    /// The name that `key` has here and its value. A null is as good as absent.
    fn find(&self, key: Key) -> Option<(String, Value)> {
        self.names(key).into_iter().find_map(|name| {
            let value = match (&self.keys, name.split_once('.')) {
                (Keys::Gguf(metadata), _) => to_json(metadata.get(&name)?),
                (Keys::Json(object), Some((outer, inner))) => object.get(outer)?.get(inner)?.clone(),
                (Keys::Json(object), None) => object.get(&name)?.clone(),
            };
            (!value.is_null()).then_some((name, value))
        })
    }

    pub fn value(&self, key: Key) -> Option<Value> {
        self.find(key).map(|(_, value)| value)
    }

    /// The name that `key` has here, or would have.
    pub fn name(&self, key: Key) -> String {
        match (self.find(key), &self.keys) {
            (Some((name, _)), _) => name,
            (None, Keys::Json(_)) => key.json.into(),
            (None, Keys::Gguf(_)) => self.names(key).into_iter().next().unwrap_or_default(),
        }
    }

    pub fn invalid(&self, reason: impl Into<String>) -> Error {
        Error::invalid(&self.path, reason)
    }

    pub fn get<T: Setting>(&self, key: Key) -> Result<Option<T>> {
        let Some((name, value)) = self.find(key) else { return Ok(None) };
        let wrong = || self.invalid(format!("`{name}` is {:.80}, not {}", value.to_string(), T::KIND));
        T::read(&value).map(Some).ok_or_else(wrong)
    }

    pub fn need<T: Setting>(&self, key: Key) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(format!("`{}` is missing", self.name(key))))
    }

    /// Refuses every value of `key` but `supported`, which is null if the key must be absent.
    pub fn only(&self, key: Key, supported: impl Into<Value>) -> Result<()> {
        let (supported, Some((name, value))) = (supported.into(), self.find(key)) else { return Ok(()) };
        let same = match &supported {
            Value::Bool(flag) => bool::read(&value) == Some(*flag),
            Value::Number(number) => value.as_f64() == number.as_f64(),
            other => value == *other,
        };
        match (same, supported) {
            (true, _) => Ok(()),
            (_, Value::Null) => Err(self.invalid(format!("`{name}` is not supported"))),
            (_, supported) => {
                Err(self.invalid(format!("`{name}` is {:.80}, but only {supported} is supported", value.to_string())))
            }
        }
    }
}

fn to_json(value: &gguf::Value) -> Value {
    match (value, value.as_u64(), value.as_f64()) {
        (gguf::Value::Bool(flag), ..) => (*flag).into(),
        (gguf::Value::String(text), ..) => text.as_str().into(),
        (gguf::Value::Array(array), ..) => array.iter().take(LONGEST_LIST).map(|item| to_json(&item)).collect(),
        (_, Some(whole), _) => whole.into(),
        (.., Some(number)) if number.is_finite() => number.into(),
        _ => format!("{value:?}").into(),
    }
}

/// A type that a key's value is read as.
pub trait Setting: Sized {
    const KIND: &str;
    fn read(value: &Value) -> Option<Self>;
}

impl Setting for u32 {
    const KIND: &str = "a whole number below 2^32";
    fn read(value: &Value) -> Option<Self> {
        value.as_f64().filter(|&number| f64::from(number as u32) == number).map(|number| number as u32)
    }
}

impl Setting for usize {
    const KIND: &str = u32::KIND;
    fn read(value: &Value) -> Option<Self> {
        u32::read(value).map(|number| number as usize)
    }
}

impl Setting for f64 {
    const KIND: &str = "a number";
    fn read(value: &Value) -> Option<Self> {
        value.as_f64()
    }
}

impl Setting for f32 {
    const KIND: &str = f64::KIND;
    fn read(value: &Value) -> Option<Self> {
        value.as_f64().map(|number| number as f32)
    }
}

impl Setting for bool {
    const KIND: &str = "true or false";
    fn read(value: &Value) -> Option<Self> {
        value.as_bool().or_else(|| u32::read(value).filter(|&number| number < 2).map(|number| number == 1))
    }
}

impl Setting for String {
    const KIND: &str = "a string";
    fn read(value: &Value) -> Option<Self> {
        value.as_str().map(Self::from)
    }
}

impl Setting for Vec<u32> {
    const KIND: &str = "a token id or a list of them";
    fn read(value: &Value) -> Option<Self> {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(u32::read).collect()
    }
}
