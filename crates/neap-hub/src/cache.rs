//! One repository's part of the standard cache.
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH              a whole, checked file
//! models--OWNER--NAME/blobs/HASH.incomplete   the start of one
//! models--OWNER--NAME/snapshots/COMMIT/FILE   a link to a blob
//! models--OWNER--NAME/refs/REVISION           a commit
//! .locks/models--OWNER--NAME/HASH.lock        held while that blob is written
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::listing::RemoteFile;
use crate::{Error, Name, Result};

/// Whether joining `path` to a folder stays inside it, on any system.
pub fn is_plain_path(path: &str) -> bool {
    // Windows drops a name's trailing dots and spaces, and reads `\` and `:` as parts of a path.
    path.split('/').all(|part| !part.trim_end_matches(['.', ' ']).is_empty())
        && !path.contains(|letter: char| letter.is_control() || matches!(letter, '\\' | ':'))
}

/// Whether `text` is a SHA-1 or SHA-256 as the hub writes it.
pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn size_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

pub struct Repository {
    folder: PathBuf,
    locks: PathBuf,
}

impl Repository {
    pub fn new(cache: &Path, name: &Name) -> Self {
        let folder = format!("models--{}", name.repository.replace('/', "--"));
        Self { folder: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, file: &RemoteFile) -> PathBuf {
        self.folder.join("blobs").join(file.hash)
    }

    pub fn partial_blob(&self, file: &RemoteFile) -> PathBuf {
        self.blob(file).with_extension("incomplete")
    }

    pub fn has_blob(&self, file: &RemoteFile) -> bool {
        size_of(&self.blob(file)) == Some(file.size)
    }

    pub fn is_in_snapshot(&self, commit: &str, file: &RemoteFile) -> bool {
        size_of(&self.snapshot(commit).join(file.name)) == Some(file.size)
    }

    /// The bytes free on its disk, which is that of the nearest folder that exists.
    pub fn free_space(&self) -> Result<u64> {
        let folder = self.folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        fs4::available_space(folder).map_err(Error::io(folder))
    }

    /// Keeps other processes, Python's too, from writing this blob until the result is dropped.
    pub fn lock(&self, file: &RemoteFile, before_waiting: impl FnOnce()) -> Result<File> {
        let path = self.locks.join(file.hash).with_extension("lock");
        let lock = open_to_append(&path)?;
        // A file system with no locks is still usable, as each download is checked against its checksum.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            before_waiting();
            lock.lock().map_err(Error::io(&path))?;
        }
        Ok(lock)
    }

    /// Gives a blob its name in a snapshot.
    pub fn link(&self, commit: &str, file: &RemoteFile) -> Result<()> {
        if self.is_in_snapshot(commit, file) {
            return Ok(());
        }
        let path = self.snapshot(commit).join(file.name);
        create_parent(&path)?;
        // Relative, so that the cache can move.
        let target = Path::new(&"../".repeat(file.name.split('/').count() + 1)).join("blobs").join(file.hash);
        let _ = fs::remove_file(&path);
        let blob = self.blob(file);
        let linked = symlink(&target, &path).or_else(|cause| match cause.kind() {
            // Another process has just made it.
            ErrorKind::AlreadyExists => Ok(()),
            _ => fs::hard_link(&blob, &path).or_else(|_| fs::rename(&blob, &path)),
        });
        linked.map_err(Error::io(&path))
    }

    /// The commit that `revision` was when it was last downloaded.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if is_hash(revision) {
            return Some(revision.into());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_hash(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        let path = self.folder.join("refs").join(revision);
        create_parent(&path)?;
        fs::write(&path, commit).map_err(Error::io(&path))
    }
}

/// The sorted names of the files under `folder`, without links that lead nowhere.
pub fn names_under(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(names_under(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else if entry.path().is_file() {
            names.push(name);
        }
    }
    names.sort();
    names
}

/// Creates the file and its folder if need be.
pub fn open_to_append(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().read(true).append(true).create(true).open(path).map_err(Error::io(path))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(Error::io(parent)))
}

#[cfg(unix)]
fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

/// Windows allows symbolic links only with a privilege.
#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
