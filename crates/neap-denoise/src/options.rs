//! What a caller may choose.

use std::{fmt, str::FromStr};

use crate::Error;

/// The block length that every LLaDA2 release was trained with.
pub const DEFAULT_BLOCK_LENGTH: usize = 32;
/// How many tokens are generated at most, if the context leaves room for them.
pub const DEFAULT_GEN_LENGTH: usize = 2048;

/// A decoding algorithm. It prints and parses as the LLaDA release that introduced it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DecoderKind {
    /// 2.0: fills masks, and never changes a token.
    Fill,
    /// 2.1: fills masks and edits tokens.
    Edit,
    /// 2.2: fills, edits, inserts and deletes.
    InsertDelete,
}

impl fmt::Display for DecoderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fill => "2.0",
            Self::Edit => "2.1",
            Self::InsertDelete => "2.2",
        })
    }
}

impl FromStr for DecoderKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "2.0" => Ok(Self::Fill),
            "2.1" => Ok(Self::Edit),
            "2.2" => Ok(Self::InsertDelete),
            _ => Err(Error::out_of_range("decoder", format!("{name:?}"), "2.0, 2.1 or 2.2")),
        }
    }
}

/// A named pair of thresholds for the 2.1 decoder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    /// `threshold` 0.7 and `editing_threshold` 0.5.
    Quality,
    /// `threshold` 0.5 and `editing_threshold` 0.
    Speed,
}

impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "quality" => Ok(Self::Quality),
            "speed" => Ok(Self::Speed),
            _ => Err(Error::out_of_range("preset", format!("{name:?}"), "quality or speed")),
        }
    }
}

/// Decoding options. `None` takes the decoder's default. Setting one that the decoder doesn't read is an error.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    /// The most tokens to generate. Default: 2,048, or what the context leaves.
    pub gen_length: Option<usize>,
    /// Tokens denoised together. Default: 32.
    pub block_length: Option<usize>,
    /// A mask is filled when its confidence is above this. Default: 0.95 (2.0, 2.1) or 0.5 (2.2).
    pub threshold: Option<f32>,
    /// 2.0 and 2.2: the steps over which a block's masks are spread, however low their confidence. Default: 32.
    pub steps: Option<usize>,
    /// 2.0: `steps` is lowered to `gen_length / minimal_topk`. Default: 1.
    pub minimal_topk: Option<usize>,
    /// 2.1 and 2.2: a token is replaced by a candidate with a confidence above this. Default: 0.9 (2.1) or 0 (2.2).
    pub editing_threshold: Option<f32>,
    /// 2.1 and 2.2: the most steps to spend on a block once its first masks are gone. Default: 16.
    pub max_post_steps: Option<usize>,
    /// 2.1: the fewest masks that a step fills. Default: 1.
    pub num_to_transfer: Option<usize>,
    /// 2.1: sets the defaults of both thresholds.
    pub preset: Option<Preset>,
    /// 2.2: the most steps to spend on a block in all. Default: 1,000.
    pub max_steps_per_block: Option<usize>,
    /// 0, the default, takes the most likely token. Anything above samples.
    pub temperature: Option<f32>,
    /// Sample from this many of the most likely tokens. 0, the default, keeps all.
    pub top_k: Option<usize>,
    /// Sample from the fewest tokens whose probabilities reach this. Default: 1.
    pub top_p: Option<f32>,
    /// The source of every random choice. Default: 0.
    pub seed: Option<u64>,
}
