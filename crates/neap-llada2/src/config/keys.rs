//! What each setting is called in each format.

/// One setting's names.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    /// In `config.json`, with a dot for a nested key. Empty if it has none there.
    pub json: &'static str,
    /// In GGUF, after the architecture's prefix: llama.cpp's name, which we write, then the `diffuse` layout's.
    pub gguf: &'static [&'static str],
}

pub const fn key(json: &'static str, gguf: &'static [&'static str]) -> Key {
    Key { json, gguf }
}

impl Key {
    /// `name` with the architecture's prefix, unless it belongs to a namespace that all architectures share.
    pub fn in_gguf(name: &str, architecture: &str) -> String {
        let shared = name.starts_with("general.") || name.starts_with("tokenizer.");
        if shared { name.into() } else { format!("{architecture}.{name}") }
    }

    /// Its name in the files that we write.
    pub fn written(self) -> String {
        Self::in_gguf(self.gguf[0], OWN_ARCHITECTURE)
    }
}

pub const OWN_ARCHITECTURE: &str = "llada2";

pub const ARCHITECTURE: Key = key("", &["general.architecture"]);
pub const MODEL_TYPE: Key = key("model_type", &["model_type"]);
pub const NAME: Key = key("_name_or_path", &["general.name"]);
pub const RELEASE: Key = key("", &["decoder"]);

pub const VOCAB: Key = key("vocab_size", &["vocab_size"]);
pub const HIDDEN: Key = key("hidden_size", &["embedding_length"]);
pub const LAYERS: Key = key("num_hidden_layers", &["block_count"]);
pub const CONTEXT: Key = key("max_position_embeddings", &["context_length"]);
pub const QUERY_HEADS: Key = key("num_attention_heads", &["attention.head_count"]);
pub const KV_HEADS: Key = key("num_key_value_heads", &["attention.head_count_kv"]);
pub const HEAD_SIZE: Key = key("head_dim", &["attention.key_length", "head_dim"]);
pub const VALUE_SIZE: Key = key("", &["attention.value_length"]);
pub const NORM_EPS: Key = key("rms_norm_eps", &["attention.layer_norm_rms_epsilon"]);
pub const QK_NORM: Key = key("use_qk_norm", &["use_qk_norm"]);
pub const DENSE_WIDTH: Key = key("intermediate_size", &["feed_forward_length"]);

pub const ROPE_THETA: Key = key("rope_theta", &["rope.freq_base"]);
/// A fraction of the head in `config.json`, and a count in GGUF.
pub const ROTATED: Key = key("partial_rotary_factor", &["rope.dimension_count", "rotary_dim"]);
pub const ROPE_TYPE: Key = key("rope_scaling.rope_type", &["rope.scaling.type"]);
pub const YARN_FACTOR: Key = key("rope_scaling.factor", &["rope.scaling.factor"]);
pub const YARN_CONTEXT: Key =
    key("rope_scaling.original_max_position_embeddings", &["rope.scaling.original_context_length"]);
pub const YARN_FAST: Key = key("rope_scaling.beta_fast", &["rope.scaling.yarn_beta_fast"]);
pub const YARN_SLOW: Key = key("rope_scaling.beta_slow", &["rope.scaling.yarn_beta_slow"]);
pub const YARN_ATTENTION: Key = key("rope_scaling.attention_factor", &["rope.scaling.yarn_attn_factor"]);

pub const DENSE_LAYERS: Key = key("first_k_dense_replace", &["leading_dense_block_count", "first_k_dense_replace"]);
pub const EXPERTS: Key = key("num_experts", &["expert_count"]);
pub const TOP_K: Key = key("num_experts_per_tok", &["expert_used_count"]);
pub const EXPERT_WIDTH: Key = key("moe_intermediate_size", &["expert_feed_forward_length"]);
pub const SHARED_EXPERTS: Key = key("num_shared_experts", &["expert_shared_count"]);
pub const SHARED_WIDTH: Key = key("", &["expert_shared_feed_forward_length"]);
pub const ROUTED_SCALE: Key = key("routed_scaling_factor", &["expert_weights_scale", "routed_scaling_factor"]);
pub const NORMALISED: Key = key("norm_topk_prob", &["expert_weights_norm"]);
pub const GATING: Key = key("", &["expert_gating_func"]);
pub const GROUPS: Key = key("n_group", &["expert_group_count", "n_group"]);
pub const KEPT_GROUPS: Key = key("topk_group", &["expert_group_used_count", "topk_group"]);
pub const CAPACITY: Key = key("expert_capacity", &["expert_capacity"]);
pub const ROUTING_BLOCK: Key = key("block_size", &["moe_block_size"]);

pub const MASK: Key = key("mask_token_id", &["tokenizer.ggml.mask_token_id", "mask_token_id"]);
pub const END: Key = key("eos_token_id", &["tokenizer.ggml.eos_token_id", "eos_token_id"]);
pub const ALL_ENDS: Key = key("", &["eos_token_ids"]);
pub const DELETE: Key = key("delete_token_id", &["delete_token_id"]);
pub const SPLIT: Key = key("split_token_id", &["split_token_id"]);
