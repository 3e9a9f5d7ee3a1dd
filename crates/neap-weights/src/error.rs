use std::io;
use std::path::{Path, PathBuf};

/// Why a checkpoint or one of its tensors can't be read. Each message is complete, and starts with the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The system refused a file.
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    /// A file is cut short, contradicts itself or isn't what its name says.
    #[error("{path}: {reason}")]
    Invalid { path: PathBuf, reason: String },
    /// A clone made without Git LFS holds a note in place of the file.
    #[error("{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository")]
    LfsPointer { path: PathBuf },
    /// A folder has neither format.
    #[error("{path}: found no .safetensors or .gguf file")]
    NoWeights { path: PathBuf },
    /// A folder has only PyTorch's own format.
    #[error(
        "{path}: PyTorch pickles can't be read. To convert them to safetensors, run this in their folder:\n  \
         python -c \"import glob, torch, safetensors.torch as st; [st.save_file({{k: v.contiguous().clone() for k, v \
         in torch.load(f, 'cpu', weights_only=True).items()}}, f[:-3] + 'safetensors') \
         for f in glob.glob('*model*.bin')]\""
    )]
    Pickle { path: PathBuf },
    /// A folder has the pieces that a GGUF file was cut into, and not the file.
    #[error(
        "{path}: {name} was cut into pieces, which can't be read apart. To join them, run this in that folder:\n  \
         cat {word}.part* > {word}",
        word = shell_word(.name)
    )]
    Unjoined { path: PathBuf, name: String },
    /// No file has the tensor.
    #[error("{path}: tensor {name:?} is missing")]
    MissingTensor { path: PathBuf, name: String },
    /// The file that has the tensor, or may have it, isn't there.
    #[error("{path}: this shard is missing, and no other has tensor {name:?}")]
    MissingShard { path: PathBuf, name: String },
    /// The tensor's type isn't one of [`DType`](neap_quant::DType)'s.
    #[error("{path}: tensor {name:?} has type {dtype}, which is not supported")]
    UnsupportedType { path: PathBuf, name: String, dtype: String },
}

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn invalid(path: &Path, reason: impl ToString) -> Self {
        Self::Invalid { path: path.into(), reason: reason.to_string() }
    }
}

/// A downloaded file's name, quoted so that it is safe in a command that people will paste.
fn shell_word(name: &str) -> String {
    format!("./'{}'", name.replace('\'', r"'\''"))
}
