//! A request's fields, taken one by one, so that every error names its field and none goes unread.

use std::fmt::Display;
use std::str::FromStr;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::failure::{Failure, Result};

pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let refuse = |error| Failure::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {error}"));
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut fields: Map<String, Value> = serde_json::from_slice(json).map_err(refuse)?;
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.0.remove(name).map(|value| read(name, value)).transpose()
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.ok_or_else(|| Failure::invalid(name, "is required").code("missing_required_parameter"))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    pub fn at_most(&mut self, name: &str, most: usize) -> Result<Option<usize>> {
        match self.take(name)? {
            Some(value) if value > most => {
                Err(Failure::invalid(name, format!("is {value}, but must be at most {most}")))
            }
            value => Ok(value),
        }
    }

    /// A value that has a name, such as `"2.1"`. That one may come as a number too.
    pub fn named<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let refuse = |error: T::Err| Failure::new(StatusCode::BAD_REQUEST, error.to_string()).param(name);
        text.parse().map(Some).map_err(refuse)
    }

    /// Accepts a field only with the value at which it does nothing.
    pub fn neutral(&mut self, name: &str, neutral: &Value) -> Result<()> {
        match self.0.remove(name) {
            Some(value) if value != *neutral && (value.as_f64().is_none() || value.as_f64() != neutral.as_f64()) => {
                Err(Failure::unsupported(name, format!("is not supported, except as {neutral}")))
            }
            _ => Ok(()),
        }
    }

    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// Refuses whatever is left.
    pub fn finish(self) -> Result<()> {
        self.0.keys().next().map_or(Ok(()), |name| Err(Failure::unsupported(name, "is not supported")))
    }
}

pub(super) fn read<T: DeserializeOwned>(name: &str, value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|error| Failure::invalid(name, format!("is invalid: {error}")))
}
