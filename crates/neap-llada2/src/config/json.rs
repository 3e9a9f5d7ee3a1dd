//! A config from `config.json`, and the reading that GGUF shares with it.

use neap_ir::{Heads, Limit};
use serde_json::Value;

use super::keys::*;
use super::{Config, Moe, Source, TokenIds};
use crate::{Error, Result, Rope, Yarn};

impl Config {
    /// Reads and checks the text of a `config.json`.
    pub fn from_json(text: &str) -> Result<Self> {
        let path = "config.json".as_ref();
        let object = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let object = object.map_err(|cause| Error::invalid(path, format!("invalid JSON: {cause}")))?;
        Self::read_json(&Source::json(path.into(), object))
    }

    pub(crate) fn read_json(source: &Source) -> Result<Self> {
        let json = |name| key(name, &[]);
        check_architecture(source)?;
        source.only(json("hidden_act"), "silu")?;
        source.only(json("score_function"), "sigmoid")?;
        source.only(json("use_rmsnorm"), true)?;
        for name in ["use_sliding_window", "norm_head", "norm_softmax", "using_split_qkv_in_self_attention"] {
            source.only(json(name), false)?;
        }
        source.only(json("quantization_config"), Value::Null)?;

        let heads = read_heads(source)?;
        let rotated = heads.size as f64 * source.get::<f64>(ROTATED)?.unwrap_or(0.5);
        let mut config = Self {
            qk_norm: source.get(QK_NORM)?.unwrap_or(true),
            qkv_bias: source.get(json("use_qkv_bias"))?.unwrap_or(false),
            output_bias: source.get(json("use_bias"))?.unwrap_or(true),
            tied_embeddings: source.get(json("tie_word_embeddings"))?.unwrap_or(false),
            ..Self::read_common(source, source.need(VOCAB)?, heads, rotated as usize, None)?
        };
        if let Some(moe) = &mut config.moe {
            moe.bias = source.get(json("moe_router_enable_expert_bias"))?.unwrap_or(true);
        }
        config.check(source)?;
        Ok(config)
    }

    /// The settings that have a key in both formats. The router is `implied` unless `expert_capacity` says otherwise.
    pub(super) fn read_common(
        source: &Source,
        vocab_size: usize,
        heads: Heads,
        rotated: usize,
        implied: Option<Limit>,
    ) -> Result<Self> {
        let (layers, context) = (source.need(LAYERS)?, source.need(CONTEXT)?);
        let moe = read_moe(source, layers, implied)?;
        let yarn = read_yarn(source, context)?;
        let stretched = yarn.map_or(0, |yarn| (yarn.original_context as f64 * f64::from(yarn.factor)) as u32);
        Ok(Self {
            vocab_size,
            hidden_size: source.need(HIDDEN)?,
            layers,
            context: context.max(stretched as usize),
            heads,
            rope: Rope { dims: rotated, theta: source.need(ROPE_THETA)?, yarn },
            norm_eps: source.need(NORM_EPS)?,
            qk_norm: false,
            qkv_bias: false,
            output_bias: false,
            tied_embeddings: false,
            dense_width: if moe.is_some_and(|moe| moe.dense_layers == 0) { 0 } else { source.need(DENSE_WIDTH)? },
            moe,
            token_ids: TokenIds::read(source)?,
        })
    }
}

impl TokenIds {
    pub(crate) fn read(source: &Source) -> Result<Self> {
        let ends = source.get(ALL_ENDS)?.or(source.get(END)?).unwrap_or_default();
        Ok(Self { mask: source.get(MASK)?, ends, delete: source.get(DELETE)?, split: source.get(SPLIT)? })
    }
}

/// `model_type` decides, and the class name stands in where there is none.
fn check_architecture(source: &Source) -> Result<()> {
    let classes = source.value(key("architectures", &[])).unwrap_or_default();
    let is_llada2_class = classes[0].as_str().is_some_and(|class| class.starts_with("LLaDA2Moe"));
    if source.value(MODEL_TYPE).is_none() && is_llada2_class {
        return Ok(());
    }
    match source.need::<String>(MODEL_TYPE)?.as_str() {
        "llada2_moe" => Ok(()),
        ling if ling.starts_with("bailing_moe") => {
            Err(source.invalid(format!("`model_type` is {ling:?}: an autoregressive Ling model, not LLaDA2")))
        }
        _ => source.only(MODEL_TYPE, "llada2_moe"),
    }
}

pub(super) fn read_heads(source: &Source) -> Result<Heads> {
    let query: usize = source.need(QUERY_HEADS)?;
    let size = source.get(HEAD_SIZE)?.unwrap_or(source.need::<usize>(HIDDEN)? / query.max(1));
    Ok(Heads { query, kv: source.need(KV_HEADS)?, size })
}

fn read_moe(source: &Source, layers: usize, implied: Option<Limit>) -> Result<Option<Moe>> {
    let Some(experts @ 1..) = source.get(EXPERTS)? else { return Ok(None) };
    let dense_layers = source.need(DENSE_LAYERS)?;
    if dense_layers >= layers {
        return Ok(None);
    }
    source.only(NORMALISED, true)?;
    let limit = match (source.get(CAPACITY)?, implied) {
        (Some(capacity @ 1..), _) => Limit::Block { size: source.need(ROUTING_BLOCK)?, capacity },
        (None, Some(implied)) => implied,
        _ => Limit::Groups { count: source.need(GROUPS)?, kept: source.need(KEPT_GROUPS)? },
    };
    let width: usize = source.need(EXPERT_WIDTH)?;
    Ok(Some(Moe {
        dense_layers,
        experts,
        top_k: source.need(TOP_K)?,
        width,
        shared_width: width.saturating_mul(source.get(SHARED_EXPERTS)?.unwrap_or(0)),
        scale: source.need(ROUTED_SCALE)?,
        bias: true,
        limit,
    }))
}

fn read_yarn(source: &Source, context: usize) -> Result<Option<Yarn>> {
    for name in ["rope_scaling", "rope_parameters"] {
        if source.value(key(name, &[])).is_some_and(|value| !value.is_object()) {
            return Err(source.invalid(format!("`{name}` must be an object or null")));
        }
    }
    let scales = source.get::<f32>(YARN_FACTOR)?.is_some_and(|factor| factor != 1.0 && factor != 0.0);
    let kind: Option<String> = if scales { Some(source.need(ROPE_TYPE)?) } else { source.get(ROPE_TYPE)? };
    if matches!(kind.as_deref(), None | Some("default" | "none")) {
        return Ok(None);
    }
    source.only(ROPE_TYPE, "yarn")?;
    source.only(key("rope_scaling.truncate", &[]), true)?;
    source.only(key("rope_scaling.mscale", &["rope.scaling.yarn_log_multiplier"]), Value::Null)?;
    source.only(key("rope_scaling.mscale_all_dim", &[]), Value::Null)?;
    source.only(key("", &["rope.scaling.attn_factor"]), 1)?;
    source.only(key("", &["rope.scaling.yarn_ext_factor"]), 1)?;
    let factor: f32 = source.need(YARN_FACTOR)?;
    Ok(Some(Yarn {
        factor,
        original_context: source.get(YARN_CONTEXT)?.unwrap_or(context),
        beta_fast: source.get(YARN_FAST)?.unwrap_or(32.0),
        beta_slow: source.get(YARN_SLOW)?.unwrap_or(1.0),
        attention_factor: source.get(YARN_ATTENTION)?.unwrap_or((0.1 * f64::from(factor).ln() + 1.0) as f32),
    }))
}
