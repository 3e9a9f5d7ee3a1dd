use std::io;
use std::path::{Path, PathBuf};

/// Why a model could not be found or downloaded. Each message is complete, and none holds the token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a model's name.
    #[error("{0:?} is not a model's name, which is OWNER/REPOSITORY, then @REVISION or :QUANTISATION if wanted")]
    Name(String),
    /// The text looks like a path, and nothing is there.
    #[error("{path}: no such file or folder{}", as_name(*.could_be_name, .path))]
    NoSuchPath {
        /// The path.
        path: PathBuf,
        /// Whether it also has the form of a name.
        could_be_name: bool,
    },
    /// The text is no local path, and the hub doesn't confirm it as a name.
    #[error("there is no file or folder {path}, and as a model's name: {cause}")]
    NeitherPathNorName {
        /// The text.
        path: PathBuf,
        /// Why it failed as a name.
        cause: Box<Error>,
    },
    /// A setting can't be used.
    #[error("{0}")]
    Setting(String),
    /// The hub is not to be asked, and the cache lacks the model.
    #[error("offline mode (HF_HUB_OFFLINE) is on, and the cache {cache} doesn't have all of {name}")]
    Offline {
        /// The model.
        name: String,
        /// The cache's folder.
        cache: PathBuf,
    },
    /// A connection failed, or a server is out of order. It may work later.
    #[error("can't get {what} from {host}: {cause}")]
    Network {
        /// What was asked for.
        what: String,
        /// The server.
        host: String,
        /// What happened.
        cause: String,
    },
    /// The hub doesn't have it, or won't give it out. It answers alike for a missing and a private repository.
    #[error("{host} refused {what} (HTTP {status}): {advice}")]
    Refused {
        /// What was asked for.
        what: String,
        /// The server.
        host: String,
        /// Its answer.
        status: u16,
        /// What to check.
        advice: &'static str,
    },
    /// The server's answer is malformed or unsafe.
    #[error("the server's answer for {what} can't be used: {reason}")]
    Answer {
        /// What was asked for.
        what: String,
        /// What is wrong.
        reason: String,
    },
    /// The name doesn't pick out one whole model among the repository's files.
    #[error("{name}: {reason}")]
    Selection {
        /// The name.
        name: String,
        /// What is wrong, and the choices.
        reason: String,
    },
    /// The cache's disk is too full.
    #[error(
        "the download needs {:.2} GB, but the disk of {cache} has {:.2} GB free: free {} more bytes, or set HF_HOME",
        *.needed as f64 / 1e9, *.free as f64 / 1e9, .needed - .free
    )]
    DiskSpace {
        /// The cache's folder.
        cache: PathBuf,
        /// Bytes still to download.
        needed: u64,
        /// Bytes free.
        free: u64,
    },
    /// A file arrived damaged, and was deleted.
    #[error("{file} arrived with the checksum {found}, not {expected}, and was deleted")]
    Checksum {
        /// The file's name in the repository.
        file: String,
        /// The checksum that the hub lists.
        expected: String,
        /// That of the bytes received.
        found: String,
    },
    /// The cache could not be read or written.
    #[error("{path}: {cause}")]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}

fn as_name(could_be_name: bool, path: &Path) -> String {
    if could_be_name { format!(". For the Hugging Face model, write hf.co/{}", path.display()) } else { String::new() }
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn answer(what: &str, reason: impl ToString) -> Self {
        Self::Answer { what: what.into(), reason: reason.to_string() }
    }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
