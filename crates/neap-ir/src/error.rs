/// What can go wrong in building, compiling or running a graph.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op was given values or weights that don't fit together.
    #[error("{op}: {reason}")]
    Shape {
        /// The op's name.
        op: &'static str,
        /// What doesn't fit.
        reason: String,
    },
    /// A batch contradicts itself or the graph.
    #[error("invalid batch: {0}")]
    Batch(String),
    /// The backend could not get the memory that the work needs.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// A file that the pass needs could not be read or written.
    #[error("{0}")]
    File(String),
    /// The device or its driver failed.
    #[error("{0}")]
    Device(String),
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
