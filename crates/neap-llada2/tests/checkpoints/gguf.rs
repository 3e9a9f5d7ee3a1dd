use neap_ir::Limit;
use neap_llada2::{Checkpoint, Release, Result, Vocabulary};
use neap_quant::HostTensor;
use neap_weights::Weights;
use neap_weights::gguf::{Metadata, TensorInfo, Value, Writer};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{assert_refused, logits, model};

/// A copy of a GGUF file, to edit.
pub struct Gguf {
    metadata: Metadata,
    tensors: Vec<(String, HostTensor)>,
}

impl Gguf {
    pub fn of(weights: &Weights) -> Self {
        let tensors = weights.names().map(|name| (name.into(), weights.get(name).unwrap().tensor().clone())).collect();
        Self { metadata: weights.metadata().unwrap().clone(), tensors }
    }

    fn mixed() -> Self {
        Self::of(&Weights::open(model("mixed.gguf")).unwrap())
    }

    fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Drops the keys and tensors whose names hold `part`.
    pub fn without(mut self, part: &str) -> Self {
        self.metadata.retain(|key, _| !key.contains(part));
        self.tensors.retain(|(name, _)| !name.contains(part));
        self
    }

    fn rename(mut self, from: &str, to: &str) -> Self {
        self.metadata = self.metadata.into_iter().map(|(key, value)| (key.replace(from, to), value)).collect();
        self.tensors.iter_mut().for_each(|(name, _)| *name = name.replace(from, to));
        self
    }

    fn architecture(self, name: &str) -> Self {
        self.rename("llada2.", &format!("{name}.")).set("general.architecture", name)
    }

    fn diffuse() -> Self {
        let renames = [
            ("attention.key_length", "head_dim"),
            ("rope.dimension_count", "rotary_dim"),
            ("leading_dense_block_count", "first_k_dense_replace"),
            ("expert_group_count", "n_group"),
            ("expert_group_used_count", "topk_group"),
            ("expert_weights_scale", "routed_scaling_factor"),
            ("tokenizer.ggml.mask", "diffuse.mask"),
            ("tokenizer.ggml.eos", "diffuse.eos"),
            ("ffn_norm", "post_attn_norm"),
            ("ffn_gate_inp", "moe_gate"),
            ("exp_probs_b.bias", "moe_gate_bias.weight"),
        ];
        let mut file = renames.iter().fold(Self::mixed(), |file, (from, to)| file.rename(from, to));
        for matrix in ["gate", "up", "down"] {
            file = file.rename(&format!("ffn_{matrix}_exps"), &format!("moe_experts_{matrix}"));
            file = file.rename(&format!("ffn_{matrix}_shexp"), &format!("moe_shared_{matrix}"));
        }
        let file = file.without("expert_shared").without("vocab_size").architecture("diffuse");
        file.set("diffuse.model_type", "llada2_moe").set("diffuse.use_qk_norm", 1_u32)
    }

    fn open_as(self, name: &str) -> Result<Checkpoint> {
        let info = |(name, tensor): &(String, HostTensor)| TensorInfo {
            name: name.clone(),
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
        };
        let infos: Vec<_> = self.tensors.iter().map(info).collect();
        let mut writer = Writer::new(Vec::new(), &self.metadata, &infos).unwrap();
        self.tensors.iter().for_each(|(_, tensor)| writer.write(tensor.bytes()).unwrap());
        Checkpoint::from_files([(name, writer.finish().unwrap())])
    }

    pub fn open(self) -> Result<Checkpoint> {
        self.open_as("m.gguf")
    }
}

#[test]
fn every_layout_is_the_same_network() {
    let plain = Gguf::mixed().open().unwrap();
    for file in [Gguf::mixed().architecture("bailingmoe2"), Gguf::diffuse()] {
        let other = file.open().unwrap();
        assert_eq!((other.config(), other.release()), (plain.config(), Release::V2_0));
        assert_eq!(logits(&other, None), logits(&plain, None));
        assert_eq!((other.special_tokens().unwrap().mask, other.tokenizer().unwrap()), (319, None));
    }
}

#[test]
fn the_release_and_its_router_are_recognised() {
    let router = |file: Gguf| file.open().map(|opened| (opened.release(), opened.config().moe.unwrap().limit)).unwrap();
    let long_base = || Gguf::mixed().set("llada2.rope.freq_base", 3e6_f32);
    let groups = Limit::Groups { count: 2, kept: 1 };
    assert_eq!(router(long_base()), (Release::V2_2, Limit::Block { size: 32, capacity: 48 }));
    assert_eq!(router(long_base().set("llada2.expert_capacity", 0_u32)), (Release::V2_0, groups));
    let stated = Gguf::diffuse().set("diffuse.expert_capacity", 4_u32).set("diffuse.moe_block_size", 16_u32);
    assert_eq!(router(stated), (Release::V2_2, Limit::Block { size: 16, capacity: 4 }));
    assert_eq!(router(Gguf::mixed().set("general.name", "LLaDA2.1 Mini")), (Release::V2_1, groups));
    assert_eq!(Gguf::mixed().open_as("llada2.1-mini-Q4_K_M.gguf").unwrap().release(), Release::V2_1);
    assert_eq!(Gguf::mixed().set("llada2.decoder", "2.0").open_as("llada2.1.gguf").unwrap().release(), Release::V2_0);
}

#[test]
fn optional_parts_follow_their_tensors() {
    let bare = Gguf::mixed().without("_q_norm").without("_k_norm").without("exp_probs_b").rename("output.weight", "x");
    let bare = bare.rename("attn_x", "attn_output.weight").open().unwrap();
    assert!(!bare.config().qk_norm && !bare.config().moe.unwrap().bias && bare.config().tied_embeddings);
    assert_ne!(logits(&bare, None), logits(&Gguf::mixed().open().unwrap(), None));
    assert_refused(Gguf::mixed().without("0.attn_q_norm").open().unwrap().graph(None), &["blk.0.attn_q_norm"]);
    assert_refused(Gguf::mixed().without("_shexp").open(), &["blk.1.ffn_gate_shexp.weight", "missing"]);
}

#[test]
fn other_models_and_settings_are_refused() {
    let cases = [
        (Gguf::mixed().architecture("bailingmoe2").without("mask_token_id"), "autoregressive Ling"),
        (Gguf::mixed().architecture("llama"), "\"llama\""),
        (Gguf::diffuse().set("diffuse.model_type", "dream"), "\"dream\""),
        (Gguf::mixed().without("general.architecture"), "`general.architecture` is missing"),
        (Gguf::mixed().without("block_count"), "`llada2.block_count` is missing"),
        (Gguf::mixed().set("llada2.expert_gating_func", 1_u32), "expert_gating_func"),
        (Gguf::mixed().set("llada2.expert_weights_norm", false), "expert_weights_norm"),
        (Gguf::mixed().set("llada2.rope.scaling.type", "linear"), "\"linear\""),
        (Gguf::mixed().set("llada2.attention.value_length", 64_u32), "value_length"),
        (Gguf::mixed().set("llada2.rope.freq_base", f32::NAN), "freq_base"),
        (Gguf::mixed().set("llada2.decoder", "3.0"), "llada2.decoder"),
        (Gguf::diffuse().set("diffuse.n_group", 3_u32), "`diffuse.n_group` is 3"),
    ];
    for (file, word) in cases {
        assert_refused(file.open(), &["m.gguf", word]);
    }
}

#[test]
fn the_standard_tokenizer_keys() {
    let tokens: Vec<String> =
        (0..320).map(|id| if id == 9 { "<|role_end|>".into() } else { format!("t{id}") }).collect();
    let file = || {
        let file = Gguf::mixed().set("tokenizer.ggml.model", "gpt2").set("tokenizer.chat_template", "{{ x }}");
        file.set("tokenizer.ggml.tokens", Value::array(tokens.clone()))
            .set("tokenizer.ggml.merges", Value::array(["t 1"]))
    };
    let checkpoint = file().open().unwrap();
    let data = checkpoint.tokenizer().unwrap().unwrap();
    let (token_types, merges) = (Vec::new(), vec!["t 1".into()]);
    assert_eq!(data.vocabulary, Vocabulary::Gguf { tokens: tokens.clone(), token_types, merges, pre_tokenizer: None });
    assert_eq!((data.chat_template.unwrap(), &*data.special_tokens["eos_token"]), ("{{ x }}".into(), "t318"));
    assert_eq!(checkpoint.special_tokens().unwrap().role_end, Some(9));

    assert_refused(file().set("tokenizer.ggml.model", "llama").open().unwrap().tokenizer(), &["\"llama\"", "gpt2"]);
    assert_refused(file().without("merges").open().unwrap().tokenizer(), &["m.gguf", "tokenizer.ggml.merges"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_values_give_a_graph_or_an_error_that_names_the_file(
        edits in prop::collection::vec(
            (any::<Index>(), select(vec![0, 1, 2, 3, 255, 1 << 24, u32::MAX.into(), u64::MAX])),
            1..4,
        ),
    ) {
        let mut file = Gguf::mixed();
        let keys: Vec<String> = file.metadata.keys().cloned().collect();
        for (key, value) in edits {
            file = file.set(key.get::<String>(&keys), value);
        }
        let used = file.open().and_then(|opened| {
            Ok((opened.summary(None)?, opened.graph(None)?, opened.special_tokens()?, opened.tokenizer()?))
        });
        if used.is_err() {
            assert_refused(used, &["m.gguf"]);
        }
    }
}
