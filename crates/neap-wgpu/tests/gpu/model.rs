//! A small network for the tests.

use neap_ir::{Batch, Graph, GraphBuilder, Heads, Limit, Mlp, Pick, Rotary, Router};
use neap_quant::{DType, HostTensor};

pub const VOCABULARY: usize = 3001;
const HIDDEN: usize = 64;
const HEADS: Heads = Heads { query: 2, kv: 1, size: 32 };

pub fn matrix(dtype: DType, rows: usize, cols: usize, seed: usize) -> HostTensor {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let values: Vec<f32> = (0..rows * cols).map(|_| (random.f32() - 0.5) * 0.4).collect();
    HostTensor::from_f32(dtype, &[rows, cols], &values).unwrap()
}

/// Two routed layers in Q8_0.
pub fn network(experts: usize) -> Graph {
    let weight = |rows, cols, seed| matrix(DType::Q8_0, rows, cols, seed);
    let mlp = |seed| Mlp {
        gate: weight(32, HIDDEN, 3 * seed),
        up: weight(32, HIDDEN, 3 * seed + 1),
        down: weight(HIDDEN, 32, 3 * seed + 2),
    };
    let mut graph = GraphBuilder::new();
    let mut x = graph.embed(weight(VOCABULARY, HIDDEN, 0)).unwrap();
    for layer in 1..=2 {
        let normed = graph.norm(x, vec![1.0; HIDDEN], 1e-6).unwrap();
        let fused = graph.linear(normed, weight(HEADS.fused_cols(), HIDDEN, layer), None).unwrap();
        let rotated = graph.rope(fused, HEADS, None, &Rotary { frequencies: vec![1.0, 0.1], amplitude: 1.0 }).unwrap();
        let cache = graph.store_kv(rotated, HEADS).unwrap();
        let attended = graph.attention(rotated, cache).unwrap();
        let projected = graph.linear(attended, weight(HIDDEN, HIDDEN, layer), None).unwrap();
        x = graph.add(x, projected).unwrap();
        let normed = graph.norm(x, vec![1.0; HIDDEN], 1e-6).unwrap();
        let limit = Limit::Groups { count: 1, kept: 1 };
        let router = Router { bias: vec![0.0; experts], top_k: 2, limit, normalise: true, scale: 1.0 };
        let routing = graph.route(normed, matrix(DType::F32, experts, HIDDEN, layer), router).unwrap();
        let mixed = graph.experts(normed, routing, (1..=experts).map(mlp).collect(), Some(mlp(0))).unwrap();
        x = graph.add(x, mixed).unwrap();
    }
    let scored = graph.select(x).unwrap();
    graph.head(scored, weight(VOCABULARY, HIDDEN, 9)).unwrap();
    graph.finish().unwrap()
}

/// Block `index` of a sequence on pages 0 to 3, with `masked` greedy picks.
pub fn step(index: usize, masked: u32, seed: u32) -> Batch {
    let mut batch =
        Batch { scored: (0..masked).collect(), picks: vec![Pick::GREEDY; masked as usize], ..Batch::default() };
    let tokens: Vec<u32> = (0..32).map(|row| (seed * 577 + row * 91) % VOCABULARY as u32).collect();
    batch.push(&tokens, 32 * index, 32, &[0, 1, 2, 3]);
    batch
}
