//! Reads a GGUF file, or all the parts of a split one.

use std::path::Path;

use super::cursor::Cursor;
use super::{MAGIC, MOST_DIMENSIONS, Metadata, Value, alignment, types};
use crate::folder::Contents;
use crate::shard::{Entry, Numbered, Shard};
use crate::{Error, Folder, Result};

/// No real file comes near this many keys or tensors, and each takes more memory than header.
const MOST_ENTRIES: usize = 1 << 20;

/// The metadata, and at least one shard. Every part must be there: nothing says which tensors a missing one holds,
/// and in GGUF a tensor's absence has a meaning.
pub(crate) fn read_parts(folder: &Folder, name: &Path) -> Result<(Metadata, Vec<Shard>)> {
    let (metadata, shard) = read(&folder.open(name)?)?;
    let number = |metadata: &Metadata, key| metadata.get(key).and_then(Value::as_u64);
    let Some(count @ 2..) = number(&metadata, "split.count") else { return Ok((metadata, vec![shard])) };
    let numbered = name.to_str().and_then(Numbered::parse).filter(|numbered| numbered.count as u64 == count);
    let misnamed = format!("it is one of {count} parts, so its name must be like NAME-00001-of-{count:05}.gguf");
    let numbered = numbered.ok_or_else(|| Error::invalid(&shard.path, misnamed))?;

    let (mut first, mut shards) = (Metadata::new(), Vec::new());
    for part in 1..=numbered.count {
        let name = numbered.sibling(part);
        let missing = || Error::invalid(&folder.path().join(&name), format!("part {part} of {count} is missing"));
        let (own, shard) = read(&folder.find(name.as_ref())?.ok_or_else(missing)?)?;
        if (number(&own, "split.no"), number(&own, "split.count")) != (Some(part as u64 - 1), Some(count)) {
            let reason = format!("its split.no and split.count are not those of part {part} of {count}");
            return Err(Error::invalid(&shard.path, reason));
        }
        if part == 1 {
            first = own;
        }
        shards.push(shard);
    }
    let found: usize = shards.iter().map(|shard| shard.names().len()).sum();
    if let Some(listed) = number(&first, "split.tensors.count").filter(|&listed| listed != found as u64) {
        let reason = format!("split.tensors.count is {listed}, but the parts hold {found} tensors");
        return Err(Error::invalid(&shards[0].path, reason));
    }
    Ok((first, shards))
}

fn read(file: &Contents) -> Result<(Metadata, Shard)> {
    let invalid = |reason| Error::invalid(&file.path, reason);
    let mut cursor = Cursor::new(&file.bytes);
    let (metadata, entries) = header(&mut cursor).map_err(invalid)?;
    let alignment = alignment(&metadata).map_err(invalid)?;
    if let Some(Entry { name, offset, .. }) = entries.iter().find(|entry| entry.offset % alignment != 0) {
        return Err(invalid(format!("tensor {name:?}: its offset {offset} is not a multiple of {alignment}")));
    }
    let shard = Shard::new(file, (cursor.position() as u64).next_multiple_of(alignment), entries)?;
    Ok((metadata, shard))
}

fn header(cursor: &mut Cursor) -> Result<(Metadata, Vec<Entry>), String> {
    if cursor.take(4)? != MAGIC {
        return Err("not a GGUF file: it doesn't start with \"GGUF\"".into());
    }
    match cursor.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => return Err("big-endian GGUF is not supported".into()),
        version => return Err(format!("GGUF version {version} is not supported, only 2 and 3")),
    }
    let (tensors, keys) = (cursor.count("tensors", 24)?, cursor.count("keys", 13)?);
    if tensors.max(keys) > MOST_ENTRIES {
        return Err(format!("it claims {tensors} tensors and {keys} keys, past the limit of {MOST_ENTRIES}"));
    }
    let mut metadata = Metadata::new();
    for index in 1..=keys {
        let key = cursor.name().map_err(|reason| format!("key {index} of {keys}: {reason}"))?;
        let value = cursor.u32().and_then(|kind| Value::read(kind, cursor));
        if metadata.insert(key.into(), value.map_err(|reason| format!("key {key:?}: {reason}"))?).is_some() {
            return Err(format!("key {key:?}: it is listed twice"));
        }
    }
    let entries = (1..=tensors).map(|index| {
        let name = cursor.name().map_err(|reason| format!("tensor {index} of {tensors}: {reason}"))?;
        entry(name, cursor).map_err(|reason| format!("tensor {name:?}: {reason}"))
    });
    Ok((metadata, entries.collect::<Result<_, _>>()?))
}

fn entry(name: &str, cursor: &mut Cursor) -> Result<Entry, String> {
    let dimensions = cursor.u32()? as usize;
    if dimensions > MOST_DIMENSIONS {
        return Err(format!("it has {dimensions} dimensions, and GGUF allows {MOST_DIMENSIONS}"));
    }
    let mut shape = vec![0; dimensions];
    // GGUF lists the innermost dimension first.
    for size in shape.iter_mut().rev() {
        *size = cursor.u64()?.try_into().unwrap_or(usize::MAX);
    }
    Ok(Entry { name: name.into(), shape, dtype: types::from_number(cursor.u32()?), offset: cursor.u64()? })
}
