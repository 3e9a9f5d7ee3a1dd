//! A config from and to GGUF metadata.

use neap_ir::Limit;
use neap_weights::Weights;
use neap_weights::gguf::{Metadata, Value};

use super::json::read_heads;
use super::keys::*;
use super::{Config, Source};
use crate::tensors::{Matrix, Role};
use crate::{Format, Result};

const SIGMOID: u32 = 2;

/// Files in llama.cpp's layout have no key for 2.2's router, but only 2.2 has this rope base.
const ROPE_THETA_2_2: f32 = 3e6;
const ROUTING_2_2: Limit = Limit::Block { size: 32, capacity: 48 };

impl Config {
    pub(crate) fn read_gguf(source: &Source, weights: &Weights) -> Result<(Self, Format)> {
        let format = read_format(source)?;
        source.only(GATING, SIGMOID)?;
        source.only(key("", &["nextn_predict_layers"]), 0)?;
        let heads = read_heads(source)?;
        source.only(VALUE_SIZE, heads.size)?;

        let rows_of = |role: Role, layer| Result::<_>::Ok(weights.get(&role.name(format, layer, 0))?.tensor().rows());
        let vocab_size = source.get(VOCAB)?.map_or_else(|| rows_of(Role::Embedding, 0), Ok)?;
        let implied = (source.get(ROPE_THETA)? == Some(ROPE_THETA_2_2)).then_some(ROUTING_2_2);
        // What one layer has, all must have, so that a lost tensor is an error.
        let has = |role: Role| role.is_in_any_layer(format, weights);
        let mut config = Self {
            qk_norm: (has(Role::QueryNorm) || has(Role::KeyNorm)) && source.get(QK_NORM)?.unwrap_or(true),
            qkv_bias: has(Role::QkvBias),
            output_bias: has(Role::OutputBias),
            tied_embeddings: !weights.contains(&Role::Head.name(format, 0, 0)),
            ..Self::read_common(source, vocab_size, heads, source.need(ROTATED)?, implied)?
        };
        if let Some(moe) = &mut config.moe {
            moe.bias = has(Role::RouterBias);
            // Writers disagree on whether the key is the width of one shared expert or of all.
            if moe.shared_width > 0 || has(Role::Shared(Matrix::Gate)) {
                moe.shared_width = rows_of(Role::Shared(Matrix::Gate), moe.dense_layers)?;
            }
        }
        config.check(source)?;
        Ok((config, format))
    }

    /// The keys from which [`read_gguf`](Self::read_gguf) gives this config back, given its tensors.
    pub(crate) fn to_gguf(&self) -> Metadata {
        let mut counts = vec![
            (VOCAB, self.vocab_size),
            (HIDDEN, self.hidden_size),
            (LAYERS, self.layers),
            (CONTEXT, self.context),
            (QUERY_HEADS, self.heads.query),
            (KV_HEADS, self.heads.kv),
            (HEAD_SIZE, self.heads.size),
            (VALUE_SIZE, self.heads.size),
            (ROTATED, self.rope.dims),
            (DENSE_WIDTH, self.dense_width),
        ];
        let mut numbers = vec![(NORM_EPS, self.norm_eps), (ROPE_THETA, self.rope.theta)];
        let mut others: Vec<(Key, Value)> = vec![(ARCHITECTURE, OWN_ARCHITECTURE.into())];
        if let Some(yarn) = self.rope.yarn {
            counts.push((YARN_CONTEXT, yarn.original_context));
            numbers.extend([(YARN_FACTOR, yarn.factor), (YARN_ATTENTION, yarn.attention_factor)]);
            numbers.extend([(YARN_FAST, yarn.beta_fast), (YARN_SLOW, yarn.beta_slow)]);
            others.push((ROPE_TYPE, "yarn".into()));
        }
        if let Some(moe) = self.moe {
            counts.extend([(DENSE_LAYERS, moe.dense_layers), (EXPERTS, moe.experts), (TOP_K, moe.top_k)]);
            counts.extend([(EXPERT_WIDTH, moe.width), (SHARED_WIDTH, moe.shared_width)]);
            counts.push((SHARED_EXPERTS, moe.shared_width.min(1)));
            match moe.limit {
                Limit::Groups { count, kept } => counts.extend([(GROUPS, count), (KEPT_GROUPS, kept), (CAPACITY, 0)]),
                Limit::Block { size, capacity } => counts.extend([(ROUTING_BLOCK, size), (CAPACITY, capacity)]),
            }
            numbers.push((ROUTED_SCALE, moe.scale));
            others.extend([(NORMALISED, true.into()), (GATING, SIGMOID.into())]);
        }
        let ids = &self.token_ids;
        let single = [(MASK, ids.mask), (END, ids.ends.first().copied()), (DELETE, ids.delete), (SPLIT, ids.split)];
        others.extend(single.into_iter().filter_map(|(key, id)| Some((key, id?.into()))));
        others.extend((ids.ends.len() > 1).then(|| (ALL_ENDS, Value::array(ids.ends.iter().copied()))));
        others.extend(counts.into_iter().map(|(key, count)| (key, u32::try_from(count).unwrap_or(u32::MAX).into())));
        others.extend(numbers.into_iter().map(|(key, number)| (key, number.into())));
        others.into_iter().map(|(key, value)| (key.written(), value)).collect()
    }
}

fn read_format(source: &Source) -> Result<Format> {
    let architecture: String = source.need(ARCHITECTURE)?;
    let refusal = match architecture.as_str() {
        OWN_ARCHITECTURE => return Ok(Format::Gguf),
        "bailingmoe2" if source.value(MASK).is_some() => return Ok(Format::Gguf),
        "diffuse" => {
            source.need::<String>(MODEL_TYPE)?;
            return source.only(MODEL_TYPE, "llada2_moe").map(|()| Format::DiffuseGguf);
        }
        "bailingmoe2" => "with no mask token: an autoregressive Ling model, not LLaDA2",
        _ => "but only LLaDA2 is supported (\"llada2\", \"bailingmoe2\" or \"diffuse\")",
    };
    Err(source.invalid(format!("`general.architecture` is {:.80}, {refusal}", format!("{architecture:?}"))))
}
