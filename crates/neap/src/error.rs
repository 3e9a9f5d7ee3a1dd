use std::path::PathBuf;

/// Why a model could not be loaded, or a request not answered. Each message is complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The checkpoint's files are missing, damaged or not supported.
    #[error(transparent)]
    Checkpoint(#[from] neap_llada2::Error),
    /// The checkpoint lacks something that this request needs, or has it in a form that can't be used.
    #[error("{path}: {reason}")]
    Unusable {
        /// The file or folder that should have it.
        path: PathBuf,
        /// What is wrong.
        reason: String,
    },
    /// The checkpoint doesn't give its mask and end tokens, and the request doesn't give both.
    #[error("{0}")]
    SpecialTokens(String),
    /// The model could not be found by its name, or not downloaded.
    #[cfg(feature = "hub")]
    #[error(transparent)]
    Hub(#[from] neap_hub::Error),
    /// The device could not be started.
    #[error("{0}")]
    Device(String),
    /// The model doesn't fit a budget, or its experts can't be placed.
    #[error(transparent)]
    Offload(#[from] neap_experts::Error),
    /// The prompt could not be turned into tokens.
    #[error(transparent)]
    Text(#[from] neap_text::Error),
    /// The engine refused the request, or its device failed.
    #[error(transparent)]
    Engine(#[from] neap_engine::Error),
    /// The scheduler has as many requests as it accepts. A later try may succeed.
    #[error("the queue is full: at most {capacity} requests are accepted at once")]
    Busy {
        /// How many it accepts, running and queued.
        capacity: usize,
    },
    /// The request's pass panicked, or its error was already reported.
    #[error("the request failed before its answer was complete")]
    Abandoned,
    /// A setting of the builder or the request has a value that it can't take.
    #[error("{0}")]
    Setting(String),
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
