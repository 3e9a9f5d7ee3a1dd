//! The three LLaDA2 decoders, as pure state machines: no tensors, clocks or threads.
//!
//! A [`Decoder`] is asked and told. [`Decoder::ask`] says which rows to run through the network and how to pick a
//! token at each scored row. [`Decoder::tell`] takes those picks and returns a [`Draft`] of the active block, which
//! later steps may still change. Tokens that can no longer change are in [`Decoder::output`].
//!
//! ```
//! use neap_denoise::{Candidate, Decoder, DecoderKind, FinishReason, Options, SpecialIds};
//!
//! let ids = SpecialIds { mask: 99, end: vec![6], ..SpecialIds::default() };
//! let options = Options { block_length: Some(4), ..Options::default() };
//! let mut decoder = Decoder::new(DecoderKind::Fill, &[0, 1], &options, ids, 64)?;
//!
//! // A network that is sure that every position holds its own number.
//! while let Some(ask) = decoder.ask() {
//!     let picks: Vec<_> =
//!         ask.scores().iter().map(|score| Candidate { token: score.position as u32, confidence: 1.0 }).collect();
//!     decoder.tell(&picks)?;
//! }
//! assert_eq!(decoder.output(), [2, 3, 4, 5]);
//! assert_eq!(decoder.finish_reason(), Some(FinishReason::Stop));
//! # Ok::<(), neap_denoise::Error>(())
//! ```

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
