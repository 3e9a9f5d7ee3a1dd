#![doc = include_str!("../README.md")]

mod ask;
mod block;
mod decoder;
mod draft;
mod error;
mod options;
mod random;
mod reshape;
mod settings;

pub use ask::{Ask, Candidate, Confidence, Pass, PickRule, Score};
pub use decoder::{Decoder, FinishReason, SpecialIds};
pub use draft::{Draft, Slot};
pub use error::Error;
pub use options::{DEFAULT_BLOCK_LENGTH, DEFAULT_GEN_LENGTH, DecoderKind, Options, Preset};
