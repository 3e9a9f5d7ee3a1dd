#![doc = include_str!("../README.md")]

mod blank;
mod checkpoint;
mod config;
mod error;
mod graph;
mod object;
mod quantize;
mod release;
mod rope;
mod special;
mod summary;
mod tensors;
mod tokenizer;

pub use checkpoint::Checkpoint;
pub use config::{Config, Moe, TokenIds};
pub use error::{Error, Result};
pub use graph::{EXPERTS_TAP, LAYER_INPUT_TAP};
pub use neap_weights::Bytes;
pub use quantize::{Mix, Progress, QuantizeOptions, quantize};
pub use release::Release;
pub use rope::{Rope, Yarn};
pub use special::SpecialTokens;
pub use summary::{Size, Summary};
pub use tokenizer::{TokenizerData, Vocabulary};

use tensors::Format;
