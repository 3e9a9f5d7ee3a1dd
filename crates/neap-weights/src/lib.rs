//! Safetensors and GGUF checkpoints, read by mmap and written as a stream.
//!
//! [`Weights::open`] takes a folder or a file, finds its shards and reads their headers. Tensors are views into the
//! mapped files: nothing is copied, and no tensor's data is read until it is used.
//!
//! ```
//! use neap_quant::{DType, HostTensor};
//! use neap_weights::Weights;
//! use neap_weights::gguf::{Metadata, TensorInfo, Writer};
//!
//! let ones = HostTensor::from_f32(DType::F16, &[2, 3], &[1.0; 6])?;
//! let info = TensorInfo { name: "ones".into(), dtype: DType::F16, shape: vec![2, 3] };
//! let metadata = Metadata::from([("general.name".into(), "example".into())]);
//! let mut writer = Writer::new(Vec::new(), &metadata, &[info])?;
//! writer.write(ones.bytes())?;
//!
//! let weights = Weights::from_files([("example.gguf", writer.finish()?)])?;
//! for name in weights.names() {
//!     println!("{name}: {:?}", weights.get(name)?.tensor());
//! }
//! assert_eq!(weights.get("ones")?.tensor().to_f32(), [1.0; 6]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
