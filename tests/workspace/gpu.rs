//! The GPU backend against the CPU's.

use std::sync::Arc;

use neap::DType::{IQ4XS, Q4_0, Q4K, Q5K, Q6K, Q8_0};
use neap::offload::{self, DeviceMemory, ExpertStore, Machine, Plan};
use neap::{DType, HostTensor};
use neap_cpu::{CpuBackend, CpuOptions};
use neap_experts::{Layout, Needs};
use neap_ir::{Backend, Batch, CompileOptions, Graph, GraphBuilder, Limit, Mlp, Precision, Router, TapData};
use neap_wgpu::{Adapter, Choice, Gpu, Options};

/// Two of the longest blocks that inputs are rounded in.
const SIZE: usize = 512;
const ROWS: usize = 32;

/// The best adapter. Without one a test is skipped, except in CI.
pub fn adapter() -> Option<Adapter> {
    neap_conformance::or_skip(Choice::Any.find())
}

/// Every value that its experts read is rounded both in 256s and in 32s.
fn routed_layer(is_normed: bool) -> Graph {
    let mut random = fastrand::Rng::with_seed(1);
    let mut matrix = |dtype, rows: usize, spread: f32| {
        let values: Vec<f32> = (0..rows * SIZE).map(|_| (random.f32() - 0.5) * spread).collect();
        HostTensor::from_f32(dtype, &[rows, SIZE], &values).unwrap()
    };
    let mut graph = GraphBuilder::new();
    let mut x = graph.embed(matrix(DType::F32, ROWS, 4.0)).unwrap();
    if is_normed {
        x = graph.norm(x, vec![1.0; SIZE], 1e-6).unwrap();
    }
    let limit = Limit::Groups { count: 1, kept: 1 };
    let router = Router { bias: vec![0.0; 4], top_k: 2, limit, normalise: true, scale: 2.5 };
    let routing = graph.route(x, matrix(DType::F32, 4, 0.2), router).unwrap();
    let expert = |types: [DType; 3]| {
        let [gate, up, down] = types.map(|dtype| matrix(dtype, SIZE, 0.2));
        Mlp { gate, up, down }
    };
    let experts = [[Q4K, Q4K, Q6K], [Q4K, Q8_0, Q4K], [Q8_0, Q8_0, Q4_0], [IQ4XS, Q5K, Q8_0]].map(expert);
    let y = graph.experts(x, routing, experts.into(), None).unwrap();
    graph.tap("output", y).unwrap();
    graph.finish().unwrap()
}

fn output(backend: &dyn Backend, graph: &Graph, precision: Precision) -> Vec<f32> {
    let mut batch = Batch { read_taps: true, ..Batch::default() };
    batch.push(&Vec::from_iter(0..ROWS as u32), 0, 32, &[]);
    let mut program = backend.compile(graph, CompileOptions { precision, profile: false }).unwrap();
    let TapData::Floats(values) = &program.run(&batch).unwrap().taps[0] else { panic!("the tap is not of floats") };
    values.clone()
}

/// The rows that differ by more than f32 rounding.
fn differing_rows(a: &[f32], b: &[f32]) -> usize {
    let close = |(a, b): (&[f32], &[f32])| {
        let largest = a.iter().fold(0.0, |largest, value| value.abs().max(largest));
        a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-5 * largest)
    };
    a.chunks(SIZE).zip(b.chunks(SIZE)).filter(|&rows| !close(rows)).count()
}

#[test]
fn experts_round_their_activations_alike_on_the_cpu_and_a_gpu() {
    let Some(adapter) = adapter() else { return };
    let cpu = CpuBackend::new(CpuOptions::default()).unwrap();
    let cases = [false, true].map(routed_layer).map(|graph| (output(&cpu, &graph, Precision::Fast), graph));
    assert_eq!(differing_rows(&cases[0].0, &output(&cpu, &cases[0].1, Precision::Exact)), ROWS);
    for paths in adapter.fast_paths.tiers() {
        let gpu =
            Gpu::with_options(adapter.clone(), Options { fast_paths: Some(paths), ..Options::default() }).unwrap();
        for (expected, graph) in &cases {
            // An activation that f32 rounding moves across a boundary takes the next code or step. With steps and
            // codes that are each good to a few ULPs, that is expected in about a tenth of the rows.
            let differing = differing_rows(expected, &output(&gpu, graph, Precision::Fast));
            println!("{paths}: {differing} of {ROWS} rows differ");
            assert!(differing <= ROWS / 4, "{paths}: {differing} of {ROWS} rows differ");
        }
    }
}

#[test]
fn a_pool_with_every_expert_resident_reads_back_counts_and_not_the_routing() {
    let Some(adapter) = adapter() else { return };
    let (graph, options) = (routed_layer(false), offload::Options::default());
    let layout = Layout::of(&graph, Gpu::expert_bytes).unwrap();
    let device = Some(DeviceMemory { total: 8 << 30, free: 8 << 30, shares_ram: false });
    let plan = Plan::new(&Needs::new(layout.clone()), &Machine { ram_available: 8 << 30, device }, &options).unwrap();
    let store = Arc::new(ExpertStore::new(&graph, layout, plan, &options, &|_| None).unwrap());
    let host = Arc::new(CpuBackend::new(CpuOptions::default()).unwrap().host_kernels(Precision::Fast));
    let gpu = Gpu::with_options(adapter, Options::default()).unwrap().with_experts(store.clone(), host);
    let mut program = gpu.compile(&graph, CompileOptions::default()).unwrap();
    let mut batch = Batch { read_taps: true, ..Batch::default() };
    batch.push(&[3; 8], 0, 32, &[]);
    let mut step = || {
        let before = gpu.counters();
        program.run(&batch).unwrap();
        let (used, counted) = (gpu.counters() - before, store.end_pass().unwrap());
        assert_eq!((used.submits, counted.gpu_tokens, counted.gpu_calls, counted.cpu_tokens), (1, 16, 2, 0));
        (used.read_back_bytes - 8 * 4 * SIZE as u64, used.allocations)
    };
    step();
    // Two counts, and two timestamps if the adapter has them.
    let (bytes, allocations) = step();
    assert!(matches!((bytes, allocations), (8 | 24, 0)), "{bytes} bytes, {allocations} allocations");
    store.trace_routing(std::io::sink());
    assert_eq!(step().0, bytes - 8 + 16 * 8);
}
