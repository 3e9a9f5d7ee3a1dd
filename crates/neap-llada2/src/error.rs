use std::io;
use std::path::{Path, PathBuf};

/// Why a checkpoint can't be used or converted. Each message is complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A file or tensor can't be read.
    #[error(transparent)]
    Weights(#[from] neap_weights::Error),
    /// A key or tensor is missing, wrong, or asks for what isn't supported.
    #[error("{path}: {reason}")]
    Invalid { path: PathBuf, reason: String },
    /// The graph's own checks failed.
    #[error(transparent)]
    Graph(#[from] neap_ir::Error),
    /// The caller asked for no layers, or for more than there are.
    #[error("can't take the first {wanted} layers: choose from 1 to the model's {layers}")]
    Layers { wanted: usize, layers: usize },
    /// The output exists, and overwriting wasn't asked for.
    #[error("{path} already exists")]
    Exists { path: PathBuf },
    /// The output can't be written.
    #[error("can't write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    /// The caller's flag was raised, and nothing was kept.
    #[error("cancelled")]
    Cancelled,
}

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(path: &Path, reason: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), reason: reason.into() }
    }
}
