#![doc = include_str!("../README.md")]

mod error;
mod folder;
pub mod gguf;
mod map;
mod safetensors;
mod shard;
mod weights;

pub use bytes::Bytes;
pub use error::{Error, Result};
pub use folder::Folder;
pub use shard::Stored;
pub use weights::Weights;
