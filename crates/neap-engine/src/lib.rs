//! Runs [`neap_denoise`]'s decoders on any [`neap_ir::Backend`].
//!
//! An [`Engine`] owns a compiled graph and decides what each page of its KV cache holds. It prefills in chunks, reuses
//! the whole blocks of a prompt that an earlier request computed, and steps any number of [`Generation`]s in one pass.
//! None of that changes a result.

mod cache;
mod engine;
mod error;
mod generation;
mod logits;
mod pass;
mod prefilled;
mod sequence;
mod stats;

pub use engine::{Engine, EngineOptions, Memory};
pub use error::{Error, Result};
pub use generation::Generation;
pub use logits::{Logits, LogitsRequest};
pub use prefilled::Prefilled;
pub use stats::{Stats, Step, StepStats};
