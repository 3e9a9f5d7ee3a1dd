//! Which decoder a checkpoint was trained for.

use std::fmt;
use std::path::Path;

use neap_ir::Limit;
use neap_weights::Weights;

use crate::config::Source;
use crate::config::keys::{NAME, RELEASE};
use crate::{Config, Result};

/// A release of LLaDA2. Each has its own decoder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Fills masks.
    V2_0,
    /// Also edits what it has written.
    V2_1,
    /// Also inserts and deletes.
    V2_2,
}

impl Release {
    pub(crate) fn detect(config: &Config, source: &Source, weights: &Weights) -> Result<Self> {
        if let Some(stated) = source.get::<String>(RELEASE)? {
            let known = [Self::V2_0, Self::V2_1, Self::V2_2].into_iter().find(|known| known.to_string() == stated);
            let name = source.name(RELEASE);
            return known.ok_or_else(|| source.invalid(format!("`{name}` is {stated:?}, not 2.0, 2.1 or 2.2")));
        }
        let routes_by_block = config.moe.is_some_and(|moe| matches!(moe.limit, Limit::Block { .. }));
        if routes_by_block || config.token_ids.delete.and(config.token_ids.split).is_some() {
            return Ok(Self::V2_2);
        }
        if weights.metadata().is_none()
            && let Some(code) = weights.folder().text("modeling_llada2_moe.py")?
        {
            return Ok(if code.contains("editing_threshold") { Self::V2_1 } else { Self::V2_0 });
        }
        let mut names = source.get::<String>(NAME)?.into_iter().chain(names_on_path(weights));
        Ok(names.find_map(|name| Self::in_name(&name)).unwrap_or(Self::V2_0))
    }

    /// Finds `LLaDA2.1`, `llada-2_0` and the like, but no version in `llada2-16b`.
    fn in_name(name: &str) -> Option<Self> {
        name.to_lowercase().split("llada").skip(1).find_map(|rest| {
            let minor = rest.trim_start_matches(['-', '_', ' ', 'v']).strip_prefix('2')?.strip_prefix(['.', '_'])?;
            match minor.split(|letter: char| !letter.is_ascii_digit()).next()? {
                "0" => Some(Self::V2_0),
                "1" => Some(Self::V2_1),
                _ => None,
            }
        })
    }
}

/// The names of the weights' file and folder. A Hugging Face cache has `models--OWNER--NAME/snapshots/HASH`.
fn names_on_path(weights: &Weights) -> impl Iterator<Item = String> {
    let folder = std::path::absolute(weights.folder().path()).unwrap_or_default();
    let repository = folder.parent().filter(|parent| parent.ends_with("snapshots")).and_then(Path::parent);
    let names = [weights.path(), repository.unwrap_or(&folder)].map(|path| path.file_name().unwrap_or_default());
    names.map(|name| name.to_string_lossy().into_owned()).into_iter()
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V2_0 => "2.0",
            Self::V2_1 => "2.1",
            Self::V2_2 => "2.2",
        })
    }
}
