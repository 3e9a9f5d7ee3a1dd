//! GGUF metadata, and a writer that streams tensors.

mod cursor;
mod read;
mod types;
mod value;
mod write;

pub(crate) use read::read_parts;
pub use value::{Array, Value};
pub use write::{TensorInfo, Writer};

/// A file's keys and values.
pub type Metadata = std::collections::BTreeMap<String, Value>;

pub(crate) const MAGIC: &[u8] = b"GGUF";
const MOST_DIMENSIONS: usize = 4;

/// The multiple of bytes at which each tensor starts.
fn alignment(metadata: &Metadata) -> Result<u64, String> {
    let Some(value) = metadata.get("general.alignment") else { return Ok(32) };
    let alignment = value.as_u64().filter(|bytes| bytes.is_power_of_two() && *bytes <= 1 << 30);
    alignment.ok_or_else(|| format!("general.alignment is {value:?}, not a power of two up to 2^30"))
}
