//! The files of a checkpoint, on disk or in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{Error, Result, map};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The files beside a checkpoint's weights, such as its config and tokenizer.
pub struct Folder {
    path: PathBuf,
    in_memory: Option<BTreeMap<String, Bytes>>,
}

/// One file's contents.
pub(crate) struct Contents {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub on_disk: bool,
}

impl Folder {
    pub(crate) fn on_disk(path: &Path) -> Self {
        Self { path: if path.as_os_str().is_empty() { ".".into() } else { path.into() }, in_memory: None }
    }

    pub(crate) fn in_memory(files: BTreeMap<String, Bytes>) -> Self {
        Self { path: "<memory>".into(), in_memory: Some(files) }
    }

    /// Its path as given, with no link followed, or `<memory>`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its files are on disk, and not held in memory.
    pub fn is_on_disk(&self) -> bool {
        self.in_memory.is_none()
    }

    /// A UTF-8 file's bytes without a byte-order mark, or `None` if there is no such file.
    pub fn text_bytes(&self, name: &str) -> Result<Option<Bytes>> {
        let Some(Contents { path, bytes, .. }) = self.find(name.as_ref())? else { return Ok(None) };
        str::from_utf8(&bytes).map_err(|cause| Error::invalid(&path, format!("save it as UTF-8: {cause}")))?;
        Ok(Some(if bytes.starts_with(BYTE_ORDER_MARK) { bytes.slice(BYTE_ORDER_MARK.len()..) } else { bytes }))
    }

    /// A UTF-8 file's text with LF line ends, or `None` if there is no such file.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.text_bytes(name)?.map(|bytes| String::from_utf8_lossy(&bytes).replace("\r\n", "\n")))
    }

    /// A JSON file's value, or `None` if there is no such file.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.text_bytes(name)? else { return Ok(None) };
        let invalid = |cause| Error::invalid(&self.path.join(name), format!("invalid JSON: {cause}"));
        serde_json::from_slice(&bytes).map(Some).map_err(invalid)
    }

    /// The sorted names of its entries, without hidden ones such as the `._` files that macOS leaves.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let mut names = match &self.in_memory {
            Some(files) => files.keys().cloned().collect(),
            None => fs::read_dir(&self.path)
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect())
                .map_err(Error::io(&self.path))?,
        };
        Vec::retain(&mut names, |name: &String| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    pub(crate) fn open(&self, name: &Path) -> Result<Contents> {
        self.find(name)?.ok_or_else(|| Error::io(&self.path.join(name))(ErrorKind::NotFound.into()))
    }

    pub(crate) fn find(&self, name: &Path) -> Result<Option<Contents>> {
        let path = self.path.join(name);
        let bytes = match &self.in_memory {
            Some(files) => name.to_str().and_then(|name| files.get(name)).cloned(),
            None => map_if_present(&path).map_err(Error::io(&path))?,
        };
        if bytes.as_ref().is_some_and(|bytes| bytes.starts_with(b"version https://git-lfs")) {
            return Err(Error::LfsPointer { path });
        }
        Ok(bytes.map(|bytes| Contents { path, bytes, on_disk: self.in_memory.is_none() }))
    }
}

fn map_if_present(path: &Path) -> io::Result<Option<Bytes>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => map::map(&File::open(path)?).map(Some),
        // Opening a pipe would wait for a writer.
        Ok(_) => Err(io::Error::other("not a regular file")),
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
        Err(_) if path.is_symlink() => Err(io::Error::new(ErrorKind::NotFound, "a link to a file that is missing")),
        Err(_) => Ok(None),
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Folder").field(&self.path).finish()
    }
}
