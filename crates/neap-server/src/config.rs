//! Who may connect, and how much they may ask.

use std::fmt;
use std::time::Duration;

use crate::Error;

/// A server's settings.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The name that the model is served under.
    pub name: String,
    /// The bearer token that everything but `/health` and the playground's files needs.
    pub api_key: Option<String>,
    /// Whether it may listen beyond loopback with no key.
    pub allow_unauthenticated: bool,
    /// Other web origins whose pages may call it, such as `https://app.example`, or `*`.
    pub allowed_origins: Vec<String>,
    /// On loopback, other names that the `Host` header may have, without a port, or `*`.
    pub allowed_hosts: Vec<String>,
    /// The largest request body. Default: 4 MiB.
    pub max_body_bytes: usize,
    /// The most open connections. Further ones wait to be accepted. Default: 512.
    pub max_connections: usize,
    /// How long a client may take to send its headers, to send its body or to resume reading. Default: 30 s.
    pub client_timeout: Duration,
    /// How long `/health` fails before a stopping server refuses connections, for a proxy to notice. Default: 0.
    pub drain: Duration,
}

impl Config {
    /// The defaults, for a model called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            api_key: None,
            allow_unauthenticated: false,
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            max_body_bytes: 4 << 20,
            max_connections: 512,
            client_timeout: Duration::from_secs(30),
            drain: Duration::ZERO,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let refuse = |message: String| Err(Error::Setting(message));
        let is_token = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        if !self.api_key.as_ref().is_none_or(is_token) {
            return refuse("the API key must be one or more ASCII characters, with no spaces".into());
        }
        if self.max_connections == 0 || self.client_timeout.is_zero() {
            return refuse("the connection limit and the client timeout must be above 0".into());
        }
        let is_origin =
            |text: &str| text.split_once("://").is_some_and(|(_, at)| !at.trim_end_matches('/').contains('/'));
        if let Some(origin) = self.allowed_origins.iter().find(|origin| *origin != "*" && !is_origin(origin)) {
            return refuse(format!("the allowed origin {origin:?} must be like https://app.example, or *"));
        }
        let is_name = |host: &str| host.starts_with('[') && host.ends_with(']') || !host.contains([':', '/']);
        match self.allowed_hosts.iter().find(|host| !is_name(host)) {
            Some(host) => refuse(format!("the allowed host {host:?} must be a name with no scheme or port, or *")),
            None => Ok(()),
        }
    }
}

/// Leaves out the key.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("name", &self.name).finish_non_exhaustive()
    }
}
