//! Asking the hub what a repository holds.

use std::collections::BTreeMap;

use ring::digest::{self, Context};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cache::{is_hash, is_plain_path};
use crate::client::Client;
use crate::{Error, Name, Result};

/// The hub sends 1,000 entries a page, in well under a megabyte.
const MOST_PAGE_BYTES: u64 = 16 << 20;
const MOST_PAGES: usize = 100;

/// A repository at one commit.
pub struct Listing {
    pub commit: String,
    entries: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
}

/// A file whose name and hash are safe to use as paths.
pub struct RemoteFile<'a> {
    pub name: &'a str,
    pub size: u64,
    /// Its checksum, and its blob's name in the cache.
    pub hash: &'a str,
    is_lfs: bool,
}

impl Listing {
    pub fn fetch(client: &Client, name: &Name) -> Result<Self> {
        let what = &name.to_string();
        let api = |kind, revision| {
            client.url(["api", "models"].into_iter().chain(name.repository.split('/')).chain([kind, revision]))
        };
        let (Revision { sha: commit }, _) = page(client, &api("revision", &name.revision), what)?;
        if !is_hash(&commit) {
            return Err(Error::answer(what, format!("{commit:?} is not a commit")));
        }
        let mut url = api("tree", &commit) + "?recursive=true&expand=false";
        let mut entries = BTreeMap::new();
        for _ in 0..MOST_PAGES {
            let (listed, next): (Vec<Entry>, _) = page(client, &url, what)?;
            let files = listed.into_iter().filter(|entry| entry.r#type == "file");
            entries.extend(files.map(|entry| (entry.path.clone(), entry)));
            match next {
                Some(next) => url = next,
                None => return Ok(Self { commit, entries }),
            }
        }
        Err(Error::answer(what, format!("its list of files has more than {MOST_PAGES} pages")))
    }

    /// Every file's name, sorted and as the server gave it.
    pub fn names(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    pub fn file(&self, name: &str) -> Result<RemoteFile<'_>> {
        let refuse = |reason| Error::answer(&format!("{name:?}"), reason);
        let entry = self.entries.get(name).ok_or_else(|| refuse("it is not listed"))?;
        let hash = entry.lfs.as_ref().map_or(&entry.oid, |lfs| &lfs.oid);
        if !is_plain_path(name) {
            Err(refuse("the name could lead outside the cache"))
        } else if hash.starts_with('*') {
            Err(refuse("its checksum is withheld, as a gated repository's is: accept the terms and set HF_TOKEN"))
        } else if !is_hash(hash) {
            Err(refuse("its checksum is malformed"))
        } else {
            Ok(RemoteFile { name: &entry.path, size: entry.size, hash, is_lfs: entry.lfs.is_some() })
        }
    }
}

impl RemoteFile<'_> {
    /// What gives its hash once it is fed the file. Git hashes a header too, and LFS the contents alone.
    pub fn hasher(&self) -> Context {
        let is_sha1 = self.hash.len() == 2 * digest::SHA1_OUTPUT_LEN;
        let mut hasher = Context::new(if is_sha1 { &digest::SHA1_FOR_LEGACY_USE_ONLY } else { &digest::SHA256 });
        if !self.is_lfs {
            hasher.update(format!("blob {}\0", self.size).as_bytes());
        }
        hasher
    }
}

/// One page of JSON, and the next one's URL.
fn page<T: DeserializeOwned>(client: &Client, url: &str, what: &str) -> Result<(T, Option<String>)> {
    let mut reply = client.get(url, 0, what)?;
    let body = reply.response.body_mut().with_config().limit(MOST_PAGE_BYTES).read_to_vec();
    let body = body.map_err(|cause| reply.failed(what, cause))?;
    let value = serde_json::from_slice(&body).map_err(|cause| Error::answer(what, format!("invalid JSON: {cause}")))?;
    let links = reply.header("link").unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
    let mut next = links.filter(|(_, parameters)| parameters.contains("rel=\"next\""));
    Ok((value, next.next().map(|(link, _)| reply.resolve(link))))
}
