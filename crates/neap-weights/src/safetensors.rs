//! The safetensors header: its length, then a JSON object with an entry for each tensor.

use std::borrow::Cow;
use std::collections::BTreeMap;

use neap_quant::DType;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::folder::Contents;
use crate::shard::{Entry, Shard};
use crate::{Error, Result};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;

#[derive(Deserialize)]
struct Listed<'a> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

pub fn read(file: &Contents) -> Result<Shard> {
    let (data_start, entries) = header(&file.bytes).map_err(|reason| Error::invalid(&file.path, reason))?;
    Shard::new(file, data_start, entries)
}

fn header(bytes: &[u8]) -> Result<(u64, Vec<Entry>), String> {
    let size = bytes.len();
    let (length, rest) = bytes.split_first_chunk().ok_or(format!("it has {size} bytes; is the file truncated?"))?;
    let length = u64::from_le_bytes(*length);
    if length > LONGEST_HEADER {
        return Err(format!("not a safetensors file: its header would be {length} bytes long"));
    }
    let truncated = format!("its header takes {length} bytes, past the file's {size}; is the file truncated?");
    let json = rest.get(..length as usize).ok_or(truncated)?;
    let mut listing: BTreeMap<String, &RawValue> =
        serde_json::from_slice(json).map_err(|cause| format!("its header is invalid JSON: {cause}"))?;
    listing.remove("__metadata__");
    Ok((8 + length, listing.into_iter().map(entry).collect::<Result<_, _>>()?))
}

fn entry((name, json): (String, &RawValue)) -> Result<Entry, String> {
    let Listed { dtype, shape, data_offsets: [offset, end] } =
        serde_json::from_str(json.get()).map_err(|cause| format!("tensor {name:?}: {cause} of its entry"))?;
    let dtype = match &*dtype {
        "F32" => Ok(DType::F32),
        "F16" => Ok(DType::F16),
        "BF16" => Ok(DType::BF16),
        other => Err(other.escape_debug().to_string()),
    };
    if let Ok(dtype) = dtype
        && let Ok(size) = dtype.tensor_bytes(&shape)
        && end.checked_sub(offset) != Some(size as u64)
    {
        return Err(format!("tensor {name:?}: {dtype} of shape {shape:?} takes {size} bytes, not {offset}..{end}"));
    }
    Ok(Entry { name, dtype, shape, offset })
}
