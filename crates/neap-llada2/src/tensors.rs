//! The network's tensors: their names in each format, and their shapes.

use std::fmt;

use neap_weights::{Stored, Weights};

use crate::{Checkpoint, Config, Error, Result};

/// How a checkpoint's tensors are named and laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The publisher's names, with a tensor for each expert.
    Safetensors,
    /// llama.cpp's `bailingmoe2` names, with a layer's experts stacked.
    Gguf,
    /// The `diffuse` architecture's names, with a layer's experts stacked.
    DiffuseGguf,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Safetensors => "safetensors",
            Self::Gguf => "GGUF",
            Self::DiffuseGguf => "GGUF (diffuse layout)",
        })
    }
}

/// One of a feed-forward network's three.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matrix {
    Gate,
    Up,
    Down,
}

/// What a tensor is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Embedding,
    FinalNorm,
    Head,
    AttentionNorm,
    Qkv,
    QkvBias,
    QueryNorm,
    KeyNorm,
    Output,
    OutputBias,
    FeedForwardNorm,
    Dense(Matrix),
    Router,
    RouterBias,
    Shared(Matrix),
    Experts(Matrix),
}

impl Role {
    /// Its name in each [`Format`], without the layer's prefix. `{matrix}` and `{expert}` are to be filled in.
    fn patterns(self) -> (&'static str, &'static str, Option<&'static str>) {
        match self {
            Self::Embedding => ("model.word_embeddings.weight", "token_embd.weight", None),
            Self::FinalNorm => ("model.norm.weight", "output_norm.weight", None),
            Self::Head => ("lm_head.weight", "output.weight", None),
            Self::AttentionNorm => ("input_layernorm.weight", "attn_norm.weight", None),
            Self::Qkv => ("attention.query_key_value.weight", "attn_qkv.weight", None),
            Self::QkvBias => ("attention.query_key_value.bias", "attn_qkv.bias", None),
            Self::QueryNorm => ("attention.query_layernorm.weight", "attn_q_norm.weight", None),
            Self::KeyNorm => ("attention.key_layernorm.weight", "attn_k_norm.weight", None),
            Self::Output => ("attention.dense.weight", "attn_output.weight", None),
            Self::OutputBias => ("attention.dense.bias", "attn_output.bias", None),
            Self::FeedForwardNorm => {
                ("post_attention_layernorm.weight", "ffn_norm.weight", Some("post_attn_norm.weight"))
            }
            Self::Dense(_) => ("mlp.{matrix}_proj.weight", "ffn_{matrix}.weight", None),
            Self::Router => ("mlp.gate.weight", "ffn_gate_inp.weight", Some("moe_gate.weight")),
            Self::RouterBias => ("mlp.gate.expert_bias", "exp_probs_b.bias", Some("moe_gate_bias.weight")),
            Self::Shared(_) => (
                "mlp.shared_experts.{matrix}_proj.weight",
                "ffn_{matrix}_shexp.weight",
                Some("moe_shared_{matrix}.weight"),
            ),
            Self::Experts(_) => (
                "mlp.experts.{expert}.{matrix}_proj.weight",
                "ffn_{matrix}_exps.weight",
                Some("moe_experts_{matrix}.weight"),
            ),
        }
    }

    pub fn matrix(self) -> Option<Matrix> {
        match self {
            Self::Dense(matrix) | Self::Shared(matrix) | Self::Experts(matrix) => Some(matrix),
            _ => None,
        }
    }

    fn name_in_layer(self, format: Format, expert: usize) -> String {
        let (published, gguf, diffuse) = self.patterns();
        let pattern = match format {
            Format::Safetensors => published,
            Format::Gguf => gguf,
            Format::DiffuseGguf => diffuse.unwrap_or(gguf),
        };
        let matrix = self.matrix().map_or("", |matrix| ["gate", "up", "down"][matrix as usize]);
        pattern.replace("{matrix}", matrix).replace("{expert}", &expert.to_string())
    }

    /// `layer` and `expert` matter only where the name has them.
    pub fn name(self, format: Format, layer: usize, expert: usize) -> String {
        let name = self.name_in_layer(format, expert);
        match (self, format) {
            (Self::Embedding | Self::FinalNorm | Self::Head, _) => name,
            (_, Format::Safetensors) => format!("model.layers.{layer}.{name}"),
            _ => format!("blk.{layer}.{name}"),
        }
    }

    pub fn is_in_any_layer(self, format: Format, weights: &Weights) -> bool {
        let ending = format!(".{}", self.name_in_layer(format, 0));
        weights.names().any(|name| name.ends_with(&ending))
    }

    /// Its shape, with a layer's experts stacked.
    pub fn shape(self, config: &Config) -> Vec<usize> {
        let Config { hidden_size: hidden, heads, .. } = *config;
        let (experts, width, shared) = config.moe.map_or((0, 0, 0), |moe| (moe.experts, moe.width, moe.shared_width));
        let mlp = |matrix, width| if matrix == Matrix::Down { vec![hidden, width] } else { vec![width, hidden] };
        match self {
            Self::Embedding | Self::Head => vec![config.vocab_size, hidden],
            Self::FinalNorm | Self::AttentionNorm | Self::FeedForwardNorm | Self::OutputBias => vec![hidden],
            Self::Qkv => vec![heads.fused_cols(), hidden],
            Self::QkvBias => vec![heads.fused_cols()],
            Self::QueryNorm | Self::KeyNorm => vec![heads.size],
            Self::Output => vec![hidden, heads.query * heads.size],
            Self::Dense(matrix) => mlp(matrix, config.dense_width),
            Self::Router => vec![experts, hidden],
            Self::RouterBias => vec![experts],
            Self::Shared(matrix) => mlp(matrix, shared),
            Self::Experts(matrix) => [vec![experts], mlp(matrix, width)].concat(),
        }
    }
}

impl Config {
    /// Every tensor of the first `layers` layers and of the two ends, with its layer, in the order of use.
    pub(crate) fn roles(&self, layers: usize) -> impl Iterator<Item = (Role, usize)> {
        let in_layers =
            (0..layers).flat_map(|layer| self.layer_roles(layer).into_iter().map(move |role| (role, layer)));
        let head = (!self.tied_embeddings).then_some((Role::Head, 0));
        [(Role::Embedding, 0)].into_iter().chain(in_layers).chain([(Role::FinalNorm, 0)]).chain(head)
    }

    fn layer_roles(&self, layer: usize) -> Vec<Role> {
        const MATRICES: [Matrix; 3] = [Matrix::Gate, Matrix::Up, Matrix::Down];
        let mut roles = vec![Role::AttentionNorm, Role::Qkv];
        roles.extend(self.qkv_bias.then_some(Role::QkvBias));
        roles.extend(self.qk_norm.then_some([Role::QueryNorm, Role::KeyNorm]).into_iter().flatten());
        roles.push(Role::Output);
        roles.extend(self.output_bias.then_some(Role::OutputBias));
        roles.push(Role::FeedForwardNorm);
        match self.moe_at(layer) {
            None => roles.extend(MATRICES.map(Role::Dense)),
            Some(moe) => {
                roles.push(Role::Router);
                roles.extend(moe.bias.then_some(Role::RouterBias));
                roles.extend(MATRICES.map(Role::Shared).into_iter().filter(|_| moe.shared_width > 0));
                roles.extend(MATRICES.map(Role::Experts));
            }
        }
        roles
    }
}

impl Checkpoint {
    /// What holds `role`, with its shape checked: one tensor, or one for each expert where they aren't stacked.
    pub(crate) fn parts(&self, role: Role, layer: usize) -> Result<Vec<&Stored>> {
        let shape = role.shape(self.config());
        let (count, shape) = match (role, self.format()) {
            (Role::Experts(_), Format::Safetensors) => (shape[0], &shape[1..]),
            _ => (1, &shape[..]),
        };
        let part = |expert| {
            let name = role.name(self.format(), layer, expert);
            let stored = self.weights().get(&name)?;
            let found = stored.tensor().shape();
            if found != shape {
                let reason = format!("tensor {name:?} has shape {found:?}, but the config implies {shape:?}");
                return Err(Error::invalid(stored.path(), reason));
            }
            Ok(stored)
        };
        (0..count).map(part).collect()
    }
}
