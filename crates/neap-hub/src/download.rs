//! Downloading one blob.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use ring::digest::Context;

use crate::cache::{Repository, open_to_append, size_of};
use crate::client::{Client, Reply};
use crate::listing::RemoteFile;
use crate::{Error, Event, Result};

const BUFFER_BYTES: usize = 256 << 10;
/// Tries in a row that bring nothing new, before giving up.
const MOST_FRUITLESS_TRIES: u32 = 5;

/// A blob on its way into the cache.
pub struct Download<'a> {
    pub client: &'a Client,
    pub url: String,
    pub file: &'a RemoteFile<'a>,
    pub retry_delay: Duration,
    pub report: &'a mut dyn FnMut(Event),
}

/// The start of a blob on disk, and the checksum so far.
struct Partial {
    path: PathBuf,
    file: File,
    length: u64,
    hasher: Context,
}

impl Download<'_> {
    /// Only a whole, checked file takes the blob's name. What an error leaves behind is resumed the next time.
    pub fn run(mut self, repository: &Repository) -> Result<()> {
        let file = self.file;
        let _lock = repository.lock(file, || (self.report)(Event::Waiting { file: file.name }))?;
        if repository.has_blob(file) {
            return Ok(());
        }
        let mut partial = self.resume(repository.partial_blob(file))?;
        let inherited = partial.length > 0;
        self.complete(&mut partial)?;
        if inherited && partial.checksum() != file.hash {
            // The fault may be in what an earlier run left.
            partial = self.restart(partial.path.clone())?;
            self.complete(&mut partial)?;
        }
        let found = partial.checksum();
        let Partial { path, file: written, .. } = partial;
        written.sync_all().map_err(Error::io(&path))?;
        drop(written);
        if found != file.hash {
            fs::remove_file(&path).map_err(Error::io(&path))?;
            return Err(Error::Checksum { file: file.name.into(), expected: file.hash.into(), found });
        }
        fs::rename(&path, repository.blob(file)).map_err(Error::io(&path))
    }

    fn resume(&mut self, path: PathBuf) -> Result<Partial> {
        if size_of(&path).is_some_and(|length| length > self.file.size) {
            return self.restart(path);
        }
        let (file, mut hasher, mut length) = (open_to_append(&path)?, self.file.hasher(), 0);
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, &file);
        while let bytes @ [_, ..] = reader.fill_buf().map_err(Error::io(&path))? {
            let count = bytes.len();
            hasher.update(bytes);
            reader.consume(count);
            length += count as u64;
            (self.report)(Event::Checking { file: self.file.name, done: length, size: self.file.size });
        }
        Ok(Partial { path, file, length, hasher })
    }

    fn restart(&mut self, path: PathBuf) -> Result<Partial> {
        File::create(&path).map_err(Error::io(&path))?;
        self.resume(path)
    }

    fn complete(&mut self, partial: &mut Partial) -> Result<()> {
        let (mut furthest, mut fruitless) = (partial.length, 0);
        while partial.length < self.file.size {
            let cause = match self.request_rest(partial) {
                Err(cause @ Error::Network { .. }) => cause,
                outcome => return outcome,
            };
            fruitless = if partial.length > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(partial.length);
            if fruitless == MOST_FRUITLESS_TRIES {
                return Err(cause);
            }
            (self.report)(Event::Retrying { cause: &cause });
            std::thread::sleep(self.retry_delay.saturating_mul(1 << fruitless));
        }
        Ok(())
    }

    fn request_rest(&mut self, partial: &mut Partial) -> Result<()> {
        let RemoteFile { name, size, .. } = *self.file;
        let mut reply = self.client.get(&self.url, partial.length, name)?;
        match first_byte(&reply) {
            Some(first) if first == partial.length => {}
            // The server doesn't do ranges.
            Some(0) => *partial = self.restart(partial.path.clone())?,
            _ => return Err(Error::answer(name, format!("it doesn't start at byte {}", partial.length))),
        }
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut body = reply.response.body_mut().as_reader();
        let cause = loop {
            (self.report)(Event::Downloading { file: name, done: partial.length, size });
            let bytes = match body.read(&mut buffer) {
                Ok(0) | Err(_) if partial.length == size => return Ok(()),
                Ok(0) => break "the connection closed early".to_owned(),
                Ok(count) => &buffer[..count],
                Err(cause) => break cause.to_string(),
            };
            if bytes.len() as u64 > size - partial.length {
                return Err(Error::answer(name, format!("it is longer than the {size} bytes listed")));
            }
            partial.file.write_all(bytes).map_err(Error::io(&partial.path))?;
            partial.hasher.update(bytes);
            partial.length += bytes.len() as u64;
        };
        drop(body);
        Err(reply.failed(name, format!("{cause}, after {} of {size} bytes", partial.length)))
    }
}

impl Partial {
    fn checksum(&self) -> String {
        self.hasher.clone().finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn first_byte(reply: &Reply) -> Option<u64> {
    if reply.response.status() != 206 {
        return Some(0);
    }
    reply.header("content-range")?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}
