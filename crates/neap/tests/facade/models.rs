//! The models under test.

use std::path::{Path, PathBuf};

use neap::{Builder, Config, DType, Device, HostTensor, Model};
use serde_json::{Value, json};

pub const VOCABULARY: usize = 48;
pub const END: u32 = 46;
pub const MASK: u32 = 47;
const HIDDEN: usize = 16;
const WIDTH: usize = 24;

pub fn toy_path() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../neap-cli/toy")
}

pub fn toy() -> Model {
    Builder::from_path(toy_path()).device(Device::Cpu).threads(1).load().unwrap()
}

/// One of the small random checkpoints that parity is checked on.
pub fn fixture(name: &str) -> Builder {
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/parity/models");
    Builder::from_path(models.join(name)).device(Device::Cpu).threads(1)
}

/// An all-dense model with random weights and no tokenizer.
pub struct Tiny {
    pub config: Value,
    tensors: Vec<(String, Vec<usize>, Vec<f32>)>,
}

impl Tiny {
    /// A layer's weights are the same however many layers there are.
    pub fn new(layers: usize) -> Self {
        Self::with_vocabulary(layers, VOCABULARY)
    }

    pub fn with_vocabulary(layers: usize, vocabulary: usize) -> Self {
        let config = json!({
            "model_type": "llada2_moe", "vocab_size": vocabulary, "hidden_size": HIDDEN, "intermediate_size": WIDTH,
            "num_hidden_layers": layers, "num_attention_heads": 1, "num_key_value_heads": 1, "num_experts": null,
            "use_qk_norm": false, "use_bias": false, "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
            "max_position_embeddings": 65536, "mask_token_id": MASK, "eos_token_id": END,
        });
        let mut tiny = Self { config, tensors: Vec::new() };
        tiny.add("model.word_embeddings", &[vocabulary, HIDDEN]);
        tiny.add("model.norm", &[HIDDEN]);
        tiny.add("lm_head", &[vocabulary, HIDDEN]);
        for layer in 0..layers {
            let mut add = |name, shape: &[usize]| tiny.add(&format!("model.layers.{layer}.{name}"), shape);
            add("input_layernorm", &[HIDDEN]);
            add("attention.query_key_value", &[3 * HIDDEN, HIDDEN]);
            add("attention.dense", &[HIDDEN, HIDDEN]);
            add("post_attention_layernorm", &[HIDDEN]);
            add("mlp.gate_proj", &[WIDTH, HIDDEN]);
            add("mlp.up_proj", &[WIDTH, HIDDEN]);
            add("mlp.down_proj", &[HIDDEN, WIDTH]);
        }
        tiny
    }

    fn add(&mut self, name: &str, shape: &[usize]) {
        let mut state = self.tensors.len() as u64;
        let random = std::iter::repeat_with(|| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 40) as f32 / (1 << 23) as f32 - 1.0
        });
        let values = random.take(shape.iter().product()).collect();
        self.tensors.push((format!("{name}.weight"), shape.to_vec(), values));
    }

    /// Changes one tensor's rows.
    pub fn edit(mut self, name: &str, change: impl Fn(usize, &mut [f32])) -> Self {
        let (_, shape, values) = self.tensors.iter_mut().find(|tensor| tensor.0 == format!("{name}.weight")).unwrap();
        values.chunks_mut(shape[shape.len() - 1]).enumerate().for_each(|(row, values)| change(row, values));
        self
    }

    /// A model that gives every position these logits, to within rounding.
    pub fn constant(logit: impl Fn(usize) -> f32) -> Self {
        Self::new(1)
            .edit("model.word_embeddings", |_, row| row.fill(1.0))
            .edit("model.layers.0.attention.dense", |_, row| row.fill(0.0))
            .edit("model.layers.0.mlp.down_proj", |_, row| row.fill(0.0))
            .edit("model.norm", |_, row| row.fill(1.0))
            .edit("lm_head", |token, row| row.fill(logit(token) / HIDDEN as f32))
    }

    pub fn builder(&self) -> Builder {
        let tensor = |(name, shape, values): &(String, Vec<_>, Vec<_>)| {
            (name.clone(), HostTensor::from_f32(DType::F32, shape, values).unwrap())
        };
        Builder::from_tensors(Config::from_json(&self.config.to_string()).unwrap(), self.tensors.iter().map(tensor))
            .threads(1)
    }

    pub fn load(&self) -> Model {
        self.builder().load().unwrap()
    }
}

/// `count` ordinary ids of any of the models.
pub fn ids(count: usize) -> Vec<u32> {
    (0..count as u32).map(|at| (at * 7 + at / 5) % 40).collect()
}

/// The toy's answer to `Count from FIRST to LAST.`
pub fn counting(first: u32, last: u32) -> String {
    (first..=last).map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
}
