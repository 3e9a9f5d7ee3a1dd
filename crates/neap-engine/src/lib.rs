//! Runs [`neap_denoise`]'s decoders on any [`neap_ir::Backend`].
//!
//! An [`Engine`] owns a compiled graph and decides what each page of its KV cache holds. It prefills in chunks, reuses
//! the whole blocks of a prompt that an earlier request computed, and steps any number of [`Generation`]s in one pass.
//! A [`Batcher`] queues generations, and lets them join and leave at every pass. None of that changes a result.
//!
//! ```
//! use neap_conformance::Interpreter; // or any other backend
//! use neap_denoise::{DecoderKind, Options, SpecialIds};
//! use neap_engine::{Engine, EngineOptions};
//! use neap_ir::GraphBuilder;
//! use neap_quant::{DType, HostTensor};
//!
//! // The smallest of networks: it has three tokens, and always likes token 1 best.
//! let mut graph = GraphBuilder::new();
//! let rows = graph.embed(HostTensor::from_f32(DType::F32, &[3, 1], &[1.0; 3])?)?;
//! let scored = graph.select(rows)?;
//! graph.head(scored, HostTensor::from_f32(DType::F32, &[3, 1], &[0.0, 9.0, 0.0])?)?;
//! let engine = Engine::new(&Interpreter::default(), &graph.finish()?, EngineOptions::new(64))?;
//!
//! let options = Options { gen_length: Some(4), ..Options::default() };
//! let ids = SpecialIds { mask: 2, ..SpecialIds::default() };
//! let mut generation = engine.start(DecoderKind::Fill, &[0, 0], &options, ids)?;
//! while let Some(step) = generation.step()? {
//!     println!("filled {} masks in {:?}", step.draft.filled, step.stats.elapsed);
//! }
//! assert_eq!(generation.tokens(), [1; 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
