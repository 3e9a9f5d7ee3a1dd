//! The GPU backend against the CPU's.

use neap::{DType, HostTensor};
use neap_cpu::{CpuBackend, CpuOptions};
use neap_ir::{Backend, Batch, CompileOptions, Graph, GraphBuilder, Limit, Mlp, Precision, Router, TapData};
use neap_wgpu::{Choice, Gpu, Options};

const SIZE: usize = 256;
const ROWS: usize = 64;

fn routed_layer() -> Graph {
    let mut random = fastrand::Rng::with_seed(1);
    let mut matrix = |dtype, rows: usize, spread: f32| {
        let values: Vec<f32> = (0..rows * SIZE).map(|_| (random.f32() - 0.5) * spread).collect();
        HostTensor::from_f32(dtype, &[rows, SIZE], &values).unwrap()
    };
    let mut graph = GraphBuilder::new();
    let x = graph.embed(matrix(DType::F32, ROWS, 4.0)).unwrap();
    let limit = Limit::Groups { count: 1, kept: 1 };
    let router = Router { bias: vec![0.0; 4], top_k: 2, limit, normalise: true, scale: 2.5 };
    let routing = graph.route(x, matrix(DType::F32, 4, 0.2), router).unwrap();
    let expert = |down| Mlp {
        gate: matrix(DType::Q4K, SIZE, 0.2),
        up: matrix(DType::Q4K, SIZE, 0.2),
        down: matrix(down, SIZE, 0.2),
    };
    let y =
        graph.experts(x, routing, [DType::Q4K, DType::Q6K, DType::Q8_0, DType::Q4_0].map(expert).into(), None).unwrap();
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
    let Ok(adapter) = Choice::Any.find() else {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs an adapter");
        return eprintln!("skipped: no GPU was found");
    };
    let (graph, cpu) = (routed_layer(), CpuBackend::new(CpuOptions::default()).unwrap());
    let expected = output(&cpu, &graph, Precision::Fast);
    assert_eq!(differing_rows(&expected, &output(&cpu, &graph, Precision::Exact)), ROWS);
    for paths in adapter.fast_paths.tiers() {
        let gpu =
            Gpu::with_options(adapter.clone(), Options { fast_paths: Some(paths), ..Options::default() }).unwrap();
        // An inner activation that f32 rounding moves across a boundary takes the next code or step. With 16 steps and
        // 512 codes in a row, each good to a few ULPs, that is expected in under a tenth of the rows.
        let differing = differing_rows(&expected, &output(&gpu, &graph, Precision::Fast));
        println!("{paths}: {differing} of {ROWS} rows differ");
        assert!(differing <= ROWS / 4, "{paths}: {differing} of {ROWS} rows differ");
    }
}
