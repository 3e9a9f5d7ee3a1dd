#![doc = include_str!("../README.md")]

mod batcher;
mod cache;
mod engine;
mod error;
mod generation;
mod logits;
mod pass;
mod prefilled;
mod runner;
mod sequence;
mod stats;
mod watch;

pub use batcher::{Batcher, Limits};
pub use engine::{Engine, EngineOptions, Memory};
pub use error::{Error, Result};
pub use generation::Generation;
pub use logits::{Logits, LogitsRequest};
pub use prefilled::Prefilled;
pub use stats::{Stats, Step, StepStats};
pub use watch::{Change, ExpertUse, Logprob, Trace, Watch};
