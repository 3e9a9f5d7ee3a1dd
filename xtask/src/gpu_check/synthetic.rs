//! LLaDA2.0-mini's shapes with random weights, made in memory. It follows `tools/synthetic.py`, so a step costs the same.

use std::collections::HashMap;

use anyhow::Result;
use neap::{Bytes, Checkpoint, Config, DType, Heads, HostTensor, Limit, Moe, Rope, TokenIds};

pub const LAYERS: usize = 20;
const VOCABULARY: usize = 157_184;
const HIDDEN: usize = 2048;
const HEADS: Heads = Heads { query: 16, kv: 4, size: 128 };
const DENSE_WIDTH: usize = 5120;
const MOE: Moe = Moe {
    dense_layers: 1,
    experts: 256,
    top_k: 8,
    width: 512,
    shared_width: 512,
    scale: 2.5,
    bias: true,
    limit: Limit::Groups { count: 8, kept: 4 },
};
/// Makes 32 distinct tokens reach about 70 experts in a layer, as they do in the real model.
const BIAS_SPREAD: f32 = 0.175;
/// Matrices are made of runs of this many values, of which only `DISTINCT_RUNS` are ever quantised.
const RUN: usize = 256;
const DISTINCT_RUNS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Weights {
    Q4KM,
    Bf16,
}

struct Maker {
    weights: Weights,
    random: fastrand::Rng,
    /// For each type and spread, bytes that its matrices are overlapping views of, so that the host holds few.
    pools: HashMap<(DType, u32), Bytes>,
    tensors: Vec<(String, HostTensor)>,
}

pub fn mini(layers: usize, weights: Weights) -> Result<Checkpoint> {
    let mut maker = Maker { weights, random: fastrand::Rng::with_seed(1), pools: HashMap::new(), tensors: Vec::new() };
    maker.matrix("model.word_embeddings", [VOCABULARY, HIDDEN], 1.0, DType::Q4K)?;
    maker.matrix("lm_head", [VOCABULARY, HIDDEN], 0.06, DType::Q6K)?;
    maker.floats("model.norm.weight", &[HIDDEN], None)?;
    for index in 0..layers {
        let layer = format!("model.layers.{index}");
        let norms = [
            ("input", HIDDEN),
            ("post_attention", HIDDEN),
            ("attention.query", HEADS.size),
            ("attention.key", HEADS.size),
        ];
        for (norm, size) in norms {
            maker.floats(&format!("{layer}.{norm}_layernorm.weight"), &[size], None)?;
        }
        maker.matrix(&format!("{layer}.attention.query_key_value"), [HEADS.fused_cols(), HIDDEN], 0.02, DType::Q4K)?;
        maker.matrix(&format!("{layer}.attention.dense"), [HIDDEN, HEADS.query * HEADS.size], 0.005, DType::Q4K)?;
        let down = if index % 2 == 0 { DType::Q6K } else { DType::Q4K };
        if index < MOE.dense_layers {
            maker.mlp(&format!("{layer}.mlp"), DENSE_WIDTH, down)?;
            continue;
        }
        maker.floats(&format!("{layer}.mlp.gate.weight"), &[MOE.experts, HIDDEN], Some(0.02))?;
        maker.floats(&format!("{layer}.mlp.gate.expert_bias"), &[MOE.experts], Some(BIAS_SPREAD))?;
        maker.mlp(&format!("{layer}.mlp.shared_experts"), MOE.shared_width, down)?;
        (0..MOE.experts).try_for_each(|expert| maker.mlp(&format!("{layer}.mlp.experts.{expert}"), MOE.width, down))?;
    }
    let config = Config {
        vocab_size: VOCABULARY,
        hidden_size: HIDDEN,
        layers,
        context: 32_768,
        heads: HEADS,
        rope: Rope { dims: HEADS.size / 2, theta: 600_000.0, yarn: None },
        norm_eps: 1e-6,
        qk_norm: true,
        qkv_bias: false,
        output_bias: false,
        tied_embeddings: false,
        dense_width: DENSE_WIDTH,
        moe: Some(MOE),
        token_ids: TokenIds::default(),
    };
    Ok(Checkpoint::from_tensors(config, maker.tensors)?)
}

impl Maker {
    fn normal(&mut self, count: usize, spread: f32) -> Vec<f32> {
        (0..count).map(|_| ((0..12).map(|_| self.random.f32()).sum::<f32>() - 6.0) * spread).collect()
    }

    /// Random values with this spread, or ones.
    fn floats(&mut self, name: &str, shape: &[usize], spread: Option<f32>) -> Result<()> {
        let count = shape.iter().product();
        let values = spread.map_or_else(|| vec![1.0; count], |spread| self.normal(count, spread));
        self.tensors.push((name.into(), HostTensor::from_f32(DType::F32, shape, &values)?));
        Ok(())
    }

    fn mlp(&mut self, name: &str, width: usize, down: DType) -> Result<()> {
        self.matrix(&format!("{name}.gate_proj"), [width, HIDDEN], 0.02, DType::Q4K)?;
        self.matrix(&format!("{name}.up_proj"), [width, HIDDEN], 0.02, DType::Q4K)?;
        self.matrix(&format!("{name}.down_proj"), [HIDDEN, width], 0.005, down)
    }

    fn matrix(&mut self, name: &str, shape: [usize; 2], spread: f32, quantised: DType) -> Result<()> {
        let dtype = match self.weights {
            Weights::Q4KM => quantised,
            Weights::Bf16 => DType::BF16,
        };
        let (key, runs, run_bytes) =
            ((dtype, spread.to_bits()), shape[0] * shape[1] / RUN, dtype.tensor_bytes(&[RUN])?);
        let pool_runs = runs + DISTINCT_RUNS;
        if self.pools.get(&key).is_none_or(|pool| pool.len() < pool_runs * run_bytes) {
            let distinct =
                HostTensor::from_f32(dtype, &[DISTINCT_RUNS, RUN], &self.normal(DISTINCT_RUNS * RUN, spread))?;
            let chosen: Vec<&[u8]> = (0..pool_runs).map(|_| distinct.row(self.random.usize(..DISTINCT_RUNS))).collect();
            self.pools.insert(key, chosen.concat().into());
        }
        let start = self.random.usize(..=self.pools[&key].len() / run_bytes - runs) * run_bytes;
        let bytes = self.pools[&key].slice(start..start + runs * run_bytes);
        self.tensors.push((format!("{name}.weight"), HostTensor::new(bytes, dtype, &shape)?));
        Ok(())
    }
}
