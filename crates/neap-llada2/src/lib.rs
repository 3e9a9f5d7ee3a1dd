//! LLaDA2 checkpoints: their config, tensors and graph, and their conversion to quantised GGUF.
//!
//! ```
//! use neap_llada2::{Checkpoint, Release};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../neap-cli/toy");
//! let checkpoint = Checkpoint::open(path)?;
//! assert_eq!(checkpoint.release(), Release::V2_0);
//! println!("the mask token is {}", checkpoint.special_tokens()?.mask);
//!
//! // The first two layers and the head, for a backend to compile.
//! let graph = checkpoint.graph(Some(2))?;
//! assert_eq!(graph.logit_count(), Some(checkpoint.config().vocab_size));
//! # Ok::<(), neap_llada2::Error>(())
//! ```

mod blank;
mod checkpoint;
mod config;
mod error;
mod graph;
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
pub use tensors::Format;
pub use tokenizer::{TokenizerData, Vocabulary};
