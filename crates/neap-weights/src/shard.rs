//! What both formats share: a file's tensors, their places in it, and the names of numbered files.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use neap_quant::{DType, HostTensor};

use crate::folder::Contents;
use crate::{Error, Result};

/// A tensor, and where it is stored.
#[derive(Debug, Clone)]
pub struct Stored {
    tensor: HostTensor,
    path: Arc<Path>,
    /// Where its bytes start in the file, unless that is held in memory.
    offset: Option<u64>,
}

impl Stored {
    /// The tensor, as a view that keeps its file mapped.
    pub fn tensor(&self) -> &HostTensor {
        &self.tensor
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads a range of the tensor's bytes from the file, leaving the mapping untouched so that it takes no memory.
    ///
    /// # Panics
    /// If the range is outside the tensor.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let view = &self.tensor.bytes()[range.clone()];
        let Some(offset) = self.offset else { return Ok(view.to_vec()) };
        let mut bytes = vec![0; view.len()];
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset + range.start as u64))?;
            file.read_exact(&mut bytes)
        });
        read.map(|()| bytes).map_err(Error::io(&self.path))
    }
}

/// A tensor as a header describes it.
pub(crate) struct Entry {
    pub name: String,
    /// The type, or the name of one that isn't supported.
    pub dtype: Result<DType, String>,
    pub shape: Vec<usize>,
    /// From the start of the file's data.
    pub offset: u64,
}

/// One file's tensors. One of an unsupported type is an error only if it is asked for.
#[derive(Debug)]
pub(crate) struct Shard {
    pub path: Arc<Path>,
    tensors: HashMap<String, Result<Stored, String>>,
    /// The whole file, if it is on disk.
    pub mapping: Option<Bytes>,
}

impl Shard {
    /// Checks that every entry lies within the file and overlaps no other.
    pub fn new(file: &Contents, data_start: u64, mut entries: Vec<Entry>) -> Result<Self> {
        let path = Arc::<Path>::from(&*file.path);
        let mut tensors = HashMap::with_capacity(entries.len());
        let mut taken = data_start;
        entries.sort_by_key(|entry| entry.offset);
        for Entry { name, dtype, shape, offset } in entries {
            let invalid = |reason: String| Error::invalid(&path, format!("tensor {name:?}: {reason}"));
            let size = dtype.as_ref().map_or(Ok(0), |dtype| dtype.tensor_bytes(&shape));
            let size = size.map_err(|cause| invalid(cause.to_string()))?;
            let start = data_start.saturating_add(offset);
            let (end, length) = (start.saturating_add(size as u64), file.bytes.len());
            if end > length as u64 {
                return Err(invalid(format!(
                    "it ends at byte {end}, past the file's {length}; is the file truncated?"
                )));
            }
            if size > 0 && start < taken {
                return Err(invalid(format!("it starts at byte {start}, inside another that ends at {taken}")));
            }
            if tensors.contains_key(&name) {
                return Err(invalid("it is listed twice".into()));
            }
            taken = taken.max(end);
            let stored = match dtype {
                Ok(dtype) => {
                    let tensor = HostTensor::new(file.bytes.slice(start as usize..end as usize), dtype, &shape);
                    let tensor = tensor.map_err(|cause| invalid(cause.to_string()))?;
                    Ok(Stored { tensor, path: path.clone(), offset: file.on_disk.then_some(start) })
                }
                Err(unsupported) => Err(unsupported),
            };
            tensors.insert(name, stored);
        }
        Ok(Self { path, tensors, mapping: file.on_disk.then(|| file.bytes.clone()) })
    }

    pub fn in_memory(path: &Path, tensors: impl Iterator<Item = (String, HostTensor)>) -> Self {
        let path = Arc::<Path>::from(path);
        let stored = |tensor| Ok(Stored { tensor, path: path.clone(), offset: None });
        Self { tensors: tensors.map(|(name, tensor)| (name, stored(tensor))).collect(), path, mapping: None }
    }

    /// Where `view` starts in the file, if it is a part of the mapping.
    pub fn offset_of(&self, view: &[u8]) -> Option<u64> {
        let (mapping, start) = (self.mapping.as_ref()?.as_ptr_range(), view.as_ptr());
        mapping.contains(&start).then(|| (start.addr() - mapping.start.addr()) as u64)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Result<&Stored> {
        let path = || self.path.to_path_buf();
        let stored = self.tensors.get(name).ok_or_else(|| Error::MissingTensor { path: path(), name: name.into() })?;
        stored.as_ref().map_err(|dtype| Error::UnsupportedType {
            path: path(),
            name: name.into(),
            dtype: dtype.clone(),
        })
    }
}

/// A file name of the form `STEM-00002-of-00003.EXTENSION`.
pub(crate) struct Numbered<'a> {
    stem: &'a str,
    digits: usize,
    ending: &'a str,
    pub count: usize,
}

impl<'a> Numbered<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (start, ending) = name.rsplit_once("-of-")?;
        let (stem, number) = start.rsplit_once('-')?;
        number.parse::<u16>().ok()?;
        let count = ending.split_once('.')?.0.parse::<u16>().ok()?.into();
        Some(Self { stem, digits: number.len(), ending, count })
    }

    /// The name of the file with this number.
    pub fn sibling(&self, number: usize) -> String {
        let Self { stem, digits, ending, .. } = self;
        format!("{stem}-{number:0digits$}-of-{ending}")
    }
}
