//! The network's sizes and settings, the same from every format.

mod check;
mod gguf;
mod json;
pub(crate) mod keys;
mod source;

use neap_ir::{Heads, Limit};

pub(crate) use source::Source;

use crate::Rope;

/// An LLaDA2 network.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The rows of the embedding, which may be more than the tokenizer's tokens.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The number of layers.
    pub layers: usize,
    /// The longest sequence that it was made for.
    pub context: usize,
    /// The attention heads.
    pub heads: Heads,
    /// The rotation of queries and keys.
    pub rope: Rope,
    /// Added to the mean square in every norm.
    pub norm_eps: f32,
    /// Whether query and key heads are normalised.
    pub qk_norm: bool,
    /// Whether the fused query, key and value projection has a bias.
    pub qkv_bias: bool,
    /// Whether attention's output projection has a bias.
    pub output_bias: bool,
    /// Whether the embedding is also the head.
    pub tied_embeddings: bool,
    /// The inner width of the dense layers, if there are any.
    pub dense_width: usize,
    /// The routed layers, unless all are dense.
    pub moe: Option<Moe>,
    /// The ids that the config itself gives. [`Checkpoint::special_tokens`](crate::Checkpoint::special_tokens) has
    /// the ones to use.
    pub token_ids: TokenIds,
}

/// The layers that route each token to a few experts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Moe {
    /// How many dense layers come first.
    pub dense_layers: usize,
    /// The routed experts in a layer.
    pub experts: usize,
    /// How many of them a token takes.
    pub top_k: usize,
    /// The inner width of each.
    pub width: usize,
    /// The inner width of the expert that every token takes, or 0 if there is none.
    pub shared_width: usize,
    /// Multiplies the routed experts' weights.
    pub scale: f32,
    /// Whether the router has a bias for each expert.
    pub bias: bool,
    /// What narrows a token's choice: groups in 2.0 and 2.1, its block in 2.2.
    pub limit: Limit,
}

/// The special ids that one file gives.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TokenIds {
    /// The mask.
    pub mask: Option<u32>,
    /// The tokens that end a text.
    pub ends: Vec<u32>,
    /// 2.2's DELETE.
    pub delete: Option<u32>,
    /// 2.2's SPLIT.
    pub split: Option<u32>,
}

impl Config {
    /// The experts of `layer`, unless it is dense.
    pub fn moe_at(&self, layer: usize) -> Option<&Moe> {
        self.moe.as_ref().filter(|moe| layer >= moe.dense_layers)
    }
}
