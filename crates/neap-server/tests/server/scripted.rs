//! A real network that is wired to write one script, a token at each step.
//!
//! Its one attention head looks at the previous position. If that holds the prompt's last token or a piece of the
//! script, the head is sure of the next piece. After a mask it has no opinion.

use neap::Builder;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::harness::toy_path;

const WIDTH: usize = 64;
/// The first half of the stream says which cue a token is, and the second half which cue the previous token is.
const HALF: usize = WIDTH / 2;
/// Every token has a 1 here.
const CONSTANT: usize = HALF - 1;
const NO_CUE: usize = HALF - 2;
const TURNS: usize = 8;
const THETA: f32 = 100.0;
const ROLE_END: usize = 746;
const PROMPT_END: usize = 748;
const FIRST_PIECE: usize = 749;

const TEMPLATE: &str = "{{ tools_ts_str }}{% for message in messages %}<role>{{ message.role }}</role>\
    {{ message.content }}{% for call in message.tool_calls %}{{ call.id }}{{ call.function.arguments }}{% endfor %}\
    {{ message.tool_call_id }}<|role_end|>{% endfor %}<role>assistant</role>";

/// The pieces must differ. Those that start with `<|` are special tokens.
pub fn writing(pieces: &[&str]) -> Builder {
    with_faults(pieces, &[])
}

/// Any pass over one of the `faulty` tokens gives NaN.
pub fn with_faults(pieces: &[&str], faulty: &[usize]) -> Builder {
    let vocabulary = FIRST_PIECE + pieces.len();
    let mut tokenizer: Value =
        serde_json::from_slice(&std::fs::read(toy_path().join("tokenizer.json")).unwrap()).unwrap();
    let added = (FIRST_PIECE..)
        .zip(pieces)
        .map(|(id, piece)| json!({"id": id, "content": piece, "special": piece.starts_with("<|")}));
    tokenizer["added_tokens"].as_array_mut().unwrap().extend(added);
    let config = json!({
        "model_type": "llada2_moe", "vocab_size": vocabulary, "hidden_size": WIDTH, "intermediate_size": 8,
        "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "num_experts": null,
        "use_qk_norm": false, "use_bias": false, "rms_norm_eps": 1e-6, "rope_theta": THETA,
        "partial_rotary_factor": 0.25, "max_position_embeddings": 1024, "mask_token_id": 745, "eos_token_id": 744,
    });
    Builder::from_files([
        ("config.json", config.to_string().into_bytes()),
        ("tokenizer.json", tokenizer.to_string().into_bytes()),
        ("chat_template.jinja", TEMPLATE.into()),
        ("model.safetensors", weights(vocabulary, faulty)),
    ])
}

fn weights(vocabulary: usize, faulty: &[usize]) -> Vec<u8> {
    let one_if = |condition: bool| f32::from(u8::from(condition));
    let cue = |token: usize| token.checked_sub(PROMPT_END).unwrap_or(NO_CUE);
    let follower = |cue: usize| if FIRST_PIECE + cue < vocabulary { FIRST_PIECE + cue } else { ROLE_END };
    // Keys are turned one position ahead of queries, so each query lines up with the key before it.
    let turn = |at: usize| THETA.powf(-((at % TURNS) as f32) / TURNS as f32);
    let attention = |row: usize, col: usize| match (row / WIDTH, row % WIDTH) {
        (0, at) => 4.0 * one_if(at < TURNS && col == CONSTANT),
        (1, at) if at < 2 * TURNS && col == CONSTANT => {
            if at < TURNS {
                turn(at).cos()
            } else {
                turn(at).sin()
            }
        }
        (2, at) => one_if(at == col && at < NO_CUE),
        _ => 0.0,
    };
    let head = |token, col: usize| {
        5.0 * one_if(col >= HALF && follower(col - HALF) == token && col - HALF <= cue(vocabulary - 1))
    };
    let layer = |name: &str| format!("model.layers.0.{name}");
    let tensors = [
        tensor("model.word_embeddings".into(), &[vocabulary, WIDTH], |token, col| {
            if faulty.contains(&token) { f32::NAN } else { one_if(col == CONSTANT || col == cue(token)) }
        }),
        tensor(layer("input_layernorm"), &[WIDTH], |_, _| 1.0),
        tensor(layer("attention.query_key_value"), &[3 * WIDTH, WIDTH], attention),
        tensor(layer("attention.dense"), &[WIDTH, WIDTH], |row, col| one_if(row == col + HALF)),
        tensor(layer("post_attention_layernorm"), &[WIDTH], |_, _| 1.0),
        tensor(layer("mlp.gate_proj"), &[8, WIDTH], |_, _| 0.0),
        tensor(layer("mlp.up_proj"), &[8, WIDTH], |_, _| 0.0),
        tensor(layer("mlp.down_proj"), &[WIDTH, 8], |_, _| 0.0),
        tensor("model.norm".into(), &[WIDTH], |_, _| 1.0),
        tensor("lm_head".into(), &[vocabulary, WIDTH], head),
    ];
    let views =
        tensors.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

fn tensor(name: String, shape: &[usize], value: impl Fn(usize, usize) -> f32) -> (String, Vec<usize>, Vec<u8>) {
    let cols = shape[shape.len() - 1];
    let bytes = (0..shape.iter().product()).flat_map(|at: usize| value(at / cols, at % cols).to_le_bytes());
    (name + ".weight", shape.to_vec(), bytes.collect())
}
