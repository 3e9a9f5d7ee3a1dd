//! Which hub and cache to use.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

use crate::{Error, Result};

/// A hub, and the cache that its files go to.
#[derive(Clone)]
#[must_use]
pub struct Hub {
    pub(crate) cache: PathBuf,
    pub(crate) endpoint: String,
    pub(crate) token: Option<String>,
    pub(crate) offline: bool,
    pub(crate) timeout: Duration,
    pub(crate) retry_delay: Duration,
}

impl Hub {
    /// huggingface.co, with no token, cached in the folder `cache`.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            cache: cache.into(),
            endpoint: "https://huggingface.co".into(),
            token: None,
            offline: false,
            timeout: Duration::from_secs(30),
            retry_delay: Duration::from_millis(500),
        }
    }

    /// Set up as Python's `huggingface_hub` is: by `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_HUB_OFFLINE`,
    /// `HF_HUB_DOWNLOAD_TIMEOUT`, and `HF_TOKEN` or else the token that `hf auth login` saved.
    pub fn from_env() -> Result<Self> {
        let user_cache = path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path_variable("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path_variable("HF_HUB_CACHE").or_else(|| path_variable("HUGGINGFACE_HUB_CACHE"));
        let no_home = || Error::Setting("there is no home folder for the model cache: set HF_HOME".into());
        let mut hub = Self::new(cache.or_else(|| in_home("hub")).ok_or_else(no_home)?);

        if let Some(endpoint) = text_variable("HF_ENDPOINT") {
            hub = hub.endpoint(endpoint);
        }
        if let Some(seconds) = text_variable("HF_HUB_DOWNLOAD_TIMEOUT") {
            let invalid = || Error::Setting(format!("HF_HUB_DOWNLOAD_TIMEOUT is {seconds:?}, not a count of seconds"));
            let seconds = seconds.parse::<std::num::NonZeroU32>().map_err(|_| invalid())?;
            hub = hub.timeout(Duration::from_secs(seconds.get().into()));
        }
        let token = match text_variable("HF_TOKEN") {
            Some(token) => token,
            None => saved_token(path_variable("HF_TOKEN_PATH").or_else(|| in_home("token")))?,
        };
        let offline = text_variable("HF_HUB_OFFLINE").unwrap_or_default().to_ascii_lowercase();
        Ok(hub.token(token).offline(["1", "on", "yes", "true"].contains(&offline.as_str())))
    }

    /// The hub's address, such as a mirror's.
    pub fn endpoint(self, url: impl AsRef<str>) -> Self {
        Self { endpoint: url.as_ref().trim_end_matches('/').into(), ..self }
    }

    /// An access token, for private and gated repositories. Only the endpoint's own scheme, host and port get it.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        Self { token: Some(token.as_ref().trim().to_owned()).filter(|token| !token.is_empty()), ..self }
    }

    /// Whether to use the cache alone.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// How long a server may stay silent. Default: 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The pause before trying a download again, which doubles while tries bring nothing. Default: half a second.
    pub fn retry_delay(self, retry_delay: Duration) -> Self {
        Self { retry_delay, ..self }
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into_owned())
}

/// A leading `~` is expanded, as Python's tools do.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}

/// Empty if none was saved, or if it belongs to another user of a shared cache.
fn saved_token(path: Option<PathBuf>) -> Result<String> {
    let Some(path) = path else { return Ok(String::new()) };
    match fs::read_to_string(&path) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(String::new()),
        token => token.map_err(Error::io(&path)),
    }
}

/// Leaves out the token.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").field("cache", &self.cache).field("offline", &self.offline).finish_non_exhaustive()
    }
}
