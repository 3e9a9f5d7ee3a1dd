//! Shape checks, fusion, buffer planning, batch checks and the routing rules.

use neap_ir::{Batch, BufferPlan, Choice, Graph, GraphBuilder, Heads, Limit, Op, Pick, Router, RouterScratch};
use neap_quant::{DType, HostTensor};

fn zeros(rows: usize, cols: usize) -> HostTensor {
    HostTensor::from_f32(DType::F32, &[rows, cols], &vec![0.0; rows * cols]).unwrap()
}

fn network(layers: usize) -> Graph {
    let mut builder = GraphBuilder::new();
    let mut x = builder.embed(zeros(10, 4)).unwrap();
    for _ in 0..layers {
        let qkv = builder.linear(x, zeros(12, 4), None).unwrap();
        let layer = builder.store_kv(qkv, Heads { query: 1, kv: 1, size: 4 }).unwrap();
        let mixed = builder.attention(qkv, layer).unwrap();
        let update = builder.linear(mixed, zeros(4, 4), None).unwrap();
        x = builder.add(x, update).unwrap();
    }
    let scored = builder.select(x).unwrap();
    builder.head(scored, zeros(10, 4)).unwrap();
    builder.finish().unwrap()
}

#[test]
fn a_mismatched_weight_is_refused_with_its_shape() {
    let mut builder = GraphBuilder::new();
    let x = builder.embed(zeros(10, 4)).unwrap();
    let error = builder.linear(x, zeros(3, 5), None).unwrap_err();
    assert_eq!(error.to_string(), "linear: a weight of shape [3, 5] is not a matrix with 4 inputs");
}

#[test]
fn a_sum_is_fused_unless_the_product_is_read_elsewhere() {
    let sums = |graph: &Graph| graph.nodes().iter().filter(|node| matches!(node.op, Op::Add { .. })).count();
    assert_eq!(sums(&network(3)), 0);

    let mut builder = GraphBuilder::new();
    let x = builder.embed(zeros(10, 4)).unwrap();
    let product = builder.linear(x, zeros(4, 4), None).unwrap();
    builder.add(x, product).unwrap();
    builder.tap("product", product).unwrap();
    assert_eq!(sums(&builder.finish().unwrap()), 1);
}

#[test]
fn buffers_are_reused_and_never_overwritten_while_live() {
    let graph = network(12);
    let plan = BufferPlan::new(&graph);
    assert_eq!(plan.buffers().len(), BufferPlan::new(&network(2)).buffers().len());
    let mut holds = vec![None; plan.buffers().len()];
    for node in graph.nodes() {
        if let Some(output) = node.output {
            holds[plan.buffer_of(output)] = Some(output);
        }
        assert!(node.op.inputs().all(|input| holds[plan.buffer_of(input)] == Some(input)));
    }
}

#[test]
fn a_row_sees_its_own_block_and_earlier_ones() {
    let mut batch = Batch::default();
    batch.push(&[0; 7], 4, 4, &[0]);
    assert_eq!(batch.visible, [8, 8, 8, 8, 11, 11, 11]);
}

#[test]
fn a_pass_that_reads_nothing_ends_at_the_last_cache_write() {
    let (graph, batch) = (network(2), Batch::default());
    assert!(matches!(graph.nodes_for(&batch).last().unwrap().op, Op::StoreKv { layer: 1, .. }));
}

#[test]
fn faulty_batches_are_refused_by_cause() {
    let graph = network(1);
    let refusal = |spoil: fn(&mut Batch)| {
        let mut batch = Batch::default();
        batch.push(&[1, 2, 3], 0, 32, &[0]);
        (batch.scored, batch.picks) = (vec![2], vec![Pick::GREEDY]);
        batch.check(&graph, 1).unwrap();
        spoil(&mut batch);
        batch.check(&graph, 1).unwrap_err().to_string()
    };
    assert!(refusal(|batch| batch.tokens[1] = 10).contains("token id 10"));
    assert!(refusal(|batch| batch.visible[0] = 4).contains("can't see 4"));
    assert!(refusal(|batch| batch.pages[0] = 1).contains("cache of 1"));
    assert!(refusal(|batch| batch.sequences[0].first_slot = 30).contains("33 slots"));
    assert!(refusal(|batch| batch.scored[0] = 3).contains("below 3"));
    assert!(refusal(|batch| batch.picks[0].limit = 0).contains("allows no token"));
    assert!(refusal(|batch| batch.sequences.clear()).contains("in no sequence"));
}

fn choose(bias: &[f32], top_k: usize, limit: Limit, scores: &[f32]) -> Vec<(u32, f32)> {
    let router = Router { bias: bias.to_vec(), top_k, limit, normalise: true, scale: 2.0 };
    let mut choices = vec![Choice::default(); scores.len() / bias.len() * top_k];
    router.choose(scores, &mut choices, &mut RouterScratch::default());
    choices.iter().map(|choice| (choice.expert, choice.weight)).collect()
}

#[test]
fn the_best_expert_loses_when_its_group_does() {
    let scores = [0.875, 0.0, 0.0, 0.25, 0.75, 0.125];
    assert_eq!(choose(&[0.0; 6], 2, Limit::Groups { count: 2, kept: 1 }, &scores), [(3, 0.5), (4, 1.5)]);
}

#[test]
fn the_bias_ranks_but_does_not_weigh_and_ties_go_to_the_lowest() {
    assert_eq!(choose(&[0.0, 0.25, 0.25], 1, Limit::Groups { count: 1, kept: 1 }, &[0.375, 0.25, 0.25]), [(1, 0.5)]);
}

#[test]
fn a_block_keeps_the_experts_with_the_best_rank_over_its_rows() {
    let scores = [0.875, 0.0, 0.0, 0.0, 0.75, 0.0, 0.25, 0.125, 0.5];
    assert_eq!(choose(&[0.0; 3], 1, Limit::Block { size: 3, capacity: 2 }, &scores), [(0, 1.75), (1, 1.5), (0, 0.5)]);
}

#[test]
fn nan_scores_still_give_distinct_experts() {
    let chosen = choose(&[0.0; 4], 2, Limit::Groups { count: 2, kept: 1 }, &[f32::NAN; 4]);
    assert!(chosen[0].0 < chosen[1].0 && chosen[1].0 < 4);
}
