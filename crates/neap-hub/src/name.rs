//! Models' names, and telling them from paths.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::str::FromStr;

use crate::cache::is_plain_path;
use crate::{Error, Result};

const PREFIXES: [&str; 4] = ["hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"];
const FILE_EXTENSIONS: [&str; 4] = ["gguf", "safetensors", "json", "bin"];
const DEFAULT_REVISION: &str = "main";

/// `OWNER/REPOSITORY`, then `@REVISION` for a branch, tag or commit, then `:TAG` for one GGUF model among several.
///
/// The tag is a quantisation such as `Q4_K_M`, or a file's name. `hf.co/` or `https://huggingface.co/` may come first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    pub(crate) repository: String,
    pub(crate) revision: String,
    pub(crate) tag: Option<String>,
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = without_prefix(text).map_or(text, |rest| rest.trim_end_matches('/'));
        let (rest, tag) = rest.split_once(':').map_or((rest, None), |(rest, tag)| (rest, Some(tag)));
        let (repository, revision) = rest.split_once('@').unwrap_or((rest, DEFAULT_REVISION));
        let is_valid = repository.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name))
            && is_plain_path(revision)
            && tag.is_none_or(is_plain_path);
        if !is_valid {
            return Err(Error::Name(text.into()));
        }
        Ok(Self { repository: repository.into(), revision: revision.into(), tag: tag.map(Into::into) })
    }
}

impl Name {
    /// The name that `model` stands for, or `None` if it is a path that exists.
    ///
    /// What looks like a mistyped path is reported as one, and never sent to the hub.
    pub(crate) fn unless_path(model: &Path) -> Result<Option<Self>> {
        match model.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => return Err(Error::io(model)(cause)),
            Err(_) => {}
            Ok(_) => return Ok(None),
        }
        let no_such_path = |could_be_name| Error::NoSuchPath { path: model.into(), could_be_name };
        let text = model.to_str().ok_or_else(|| no_such_path(false))?;
        if without_prefix(text).is_some() {
            return text.parse().map(Some);
        }
        let name: Self = text.parse().map_err(|_| no_such_path(false))?;
        let is_bare = name.repository == text;
        let extension = model.extension().unwrap_or_default();
        if is_bare && FILE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            return Err(no_such_path(false));
        }
        if is_bare && model.parent().is_some_and(Path::is_dir) {
            return Err(no_such_path(true));
        }
        Ok(Some(name))
    }
}

fn without_prefix(text: &str) -> Option<&str> {
    PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix))
}

/// The hub's rule for an owner or a repository. `--` would be ambiguous in the cache's folder names.
fn is_word(word: &str) -> bool {
    (1..=96).contains(&word.len())
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !word.starts_with(['-', '.'])
        && !word.ends_with(['-', '.'])
        && !word.contains("--")
        && !word.contains("..")
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository)?;
        if self.revision != DEFAULT_REVISION {
            write!(f, "@{}", self.revision)?;
        }
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
    }
}
