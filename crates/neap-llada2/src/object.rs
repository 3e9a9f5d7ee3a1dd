//! The top level of a JSON settings file.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::{Map, Value};

/// An object in which no key has two values. People paste a setting such as `rope_scaling` above the file's own, and
/// keeping the last would silently drop theirs.
#[derive(Default)]
pub struct Object(pub Map<String, Value>);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, Value>()? {
            if self.0.get(&key).is_some_and(|earlier| *earlier != value) {
                return Err(A::Error::custom(format!("remove one of the two values of `{key}`; the second ends")));
            }
            self.0.insert(key, value);
        }
        Ok(self)
    }
}
