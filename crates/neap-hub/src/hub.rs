//! From a name to files on disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::{Repository, names_under, size_of};
use crate::client::Client;
use crate::download::Download;
use crate::listing::{Listing, RemoteFile};
use crate::select::{INDEX, Selection, select, shards};
use crate::{Error, Hub, Name, Result};

/// What a download is doing.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The disk has room, and the downloads start. It comes once, and not at all if nothing is missing.
    Starting {
        /// How many files are missing.
        files: usize,
        /// How many bytes are.
        bytes: u64,
    },
    /// Another process is downloading this file.
    Waiting {
        /// Its name in the repository.
        file: &'a str,
    },
    /// What an earlier download left is being read, for the checksum.
    Checking {
        /// The file's name in the repository.
        file: &'a str,
        /// Bytes read.
        done: u64,
        /// Bytes in the whole file.
        size: u64,
    },
    /// Part of a file has arrived.
    Downloading {
        /// Its name in the repository.
        file: &'a str,
        /// Bytes on disk.
        done: u64,
        /// Bytes in the whole file.
        size: u64,
    },
    /// A connection failed, and the download will resume.
    Retrying {
        /// What went wrong.
        cause: &'a Error,
    },
    /// The hub could not say what is newest, so the cached copy is used.
    UsingCache {
        /// What went wrong.
        cause: &'a Error,
    },
}

impl Hub {
    /// The path of a model that a user gave as a path or a [`Name`], with the settings of [`from_env`](Self::from_env).
    ///
    /// A path that exists always wins. What is plainly a mistyped path is reported as one, without asking the hub.
    pub fn locate(model: impl AsRef<Path>, report: impl FnMut(Event)) -> Result<PathBuf> {
        let path = model.as_ref().to_owned();
        let Some(name) = Name::unless_path(&path)? else { return Ok(path) };
        Self::from_env()?.pull_or(&name, report, |cause| Error::NeitherPathNorName { path, cause: cause.into() })
    }

    /// Downloads what the cache lacks of a model, and returns its GGUF file or safetensors folder.
    ///
    /// If the hub can't be asked, a whole copy in the cache is used.
    pub fn pull(&self, name: &Name, report: impl FnMut(Event)) -> Result<PathBuf> {
        self.pull_or(name, report, |cause| cause)
    }

    /// `unknown` is given any error that leaves open whether there is such a repository.
    fn pull_or(
        &self,
        name: &Name,
        mut report: impl FnMut(Event),
        unknown: impl FnOnce(Error) -> Error,
    ) -> Result<PathBuf> {
        let repository = Repository::new(&self.cache, name);
        if self.offline {
            let missing = || unknown(Error::Offline { name: name.to_string(), cache: self.cache.clone() });
            return cached(&repository, name).ok_or_else(missing);
        }
        let client = Client::new(self)?;
        match Listing::fetch(&client, name) {
            Ok(listing) => Pull { hub: self, name, repository, client, listing }.run(&mut report),
            Err(cause) => match cached(&repository, name) {
                Some(path) => {
                    report(Event::UsingCache { cause: &cause });
                    Ok(path)
                }
                None => Err(unknown(cause)),
            },
        }
    }
}

fn cached(repository: &Repository, name: &Name) -> Option<PathBuf> {
    let snapshot = repository.snapshot(&repository.commit(&name.revision)?);
    let names = names_under(&snapshot);
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let selection = select(&names, name.tag.as_deref()).ok()?;
    if selection.needs_shards {
        shards(&names, &fs::read_to_string(snapshot.join(INDEX)).ok()?).ok()?;
    }
    Some(path_to_open(snapshot, &selection))
}

fn path_to_open(mut snapshot: PathBuf, selection: &Selection) -> PathBuf {
    snapshot.extend(selection.entry);
    snapshot
}

struct Pull<'a> {
    hub: &'a Hub,
    name: &'a Name,
    repository: Repository,
    client: Client,
    listing: Listing,
}

impl Pull<'_> {
    fn run(&self, report: &mut dyn FnMut(Event)) -> Result<PathBuf> {
        let unclear = |reason| Error::Selection { name: self.name.to_string(), reason };
        let (names, commit) = (self.listing.names(), &self.listing.commit);
        let snapshot = self.repository.snapshot(commit);
        let mut selection = select(&names, self.name.tag.as_deref()).map_err(unclear)?;
        if selection.needs_shards {
            self.fetch(&[INDEX], &mut |_| {})?;
            let index = snapshot.join(INDEX);
            let index = fs::read_to_string(&index).map_err(Error::io(&index))?;
            selection.files.extend(shards(&names, &index).map_err(unclear)?);
        }
        self.fetch(&selection.files, report)?;

        if self.repository.commit(&self.name.revision).as_ref() != Some(commit) {
            // Other quantisations that this commit left unchanged stay usable offline.
            let files = names.iter().filter_map(|name| self.listing.file(name).ok());
            files
                .filter(|file| self.repository.has_blob(file))
                .try_for_each(|file| self.repository.link(commit, &file))?;
            // Last, so that an interrupted update leaves the earlier commit in use.
            self.repository.set_commit(&self.name.revision, commit)?;
        }
        Ok(path_to_open(snapshot, &selection))
    }

    fn fetch(&self, names: &[&str], report: &mut dyn FnMut(Event)) -> Result<()> {
        let (repository, commit) = (&self.repository, self.listing.commit.as_str());
        let mut files = names.iter().map(|name| self.listing.file(name)).collect::<Result<Vec<_>>>()?;
        files.retain(|file| !repository.is_in_snapshot(commit, file));
        self.check_space(&files, report)?;
        for file in &files {
            if !repository.has_blob(file) {
                let path = self.name.repository.split('/').chain(["resolve", commit]).chain(file.name.split('/'));
                let (url, retry_delay) = (self.client.url(path), self.hub.retry_delay);
                Download { client: &self.client, url, file, retry_delay, report }.run(repository)?;
            }
            repository.link(commit, file)?;
        }
        Ok(())
    }

    fn check_space(&self, files: &[RemoteFile], report: &mut dyn FnMut(Event)) -> Result<()> {
        let missing: BTreeMap<&str, u64> = files
            .iter()
            .filter(|file| !self.repository.has_blob(file))
            .map(|file| {
                (file.hash, file.size.saturating_sub(size_of(&self.repository.partial_blob(file)).unwrap_or(0)))
            })
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let needed = missing.values().copied().fold(0, u64::saturating_add);
        let free = self.repository.free_space()?;
        if needed > free {
            return Err(Error::DiskSpace { cache: self.hub.cache.clone(), needed, free });
        }
        report(Event::Starting { files: missing.len(), bytes: needed });
        Ok(())
    }
}
