//! Faults that only the inside of the crate can cause.

use neap_ir::{Backend, Batch, CompileOptions, Error, Graph, GraphBuilder, Limit, Mlp, Router};
use neap_quant::{DType, HostTensor};

use crate::{Choice, Gpu};

fn open() -> Option<Gpu> {
    neap_conformance::or_skip(Gpu::open(Choice::Any))
}

/// One routed layer of six experts.
fn layer() -> Graph {
    let matrix = |rows: usize, seed: usize, size: f32| {
        let values: Vec<f32> = (0..rows * 32).map(|i| ((i * i + 97 * seed) as f32).sin() * size).collect();
        HostTensor::from_f32(DType::Q8_0, &[rows, 32], &values).unwrap()
    };
    let expert =
        |index| Mlp { gate: matrix(32, index, 0.3), up: matrix(32, index + 9, 0.3), down: matrix(32, index, 1.0) };
    let router = Router {
        bias: vec![0.0; 6],
        top_k: 2,
        limit: Limit::Groups { count: 1, kept: 1 },
        normalise: true,
        scale: 1.0,
    };
    let mut graph = GraphBuilder::new();
    let x = graph.embed(matrix(20, 20, 1.0)).unwrap();
    let routing = graph.route(x, matrix(6, 21, 0.3), router).unwrap();
    let y = graph.experts(x, routing, (0..6).map(expert).collect(), None).unwrap();
    graph.tap("output", y).unwrap();
    graph.finish().unwrap()
}

fn batch(tokens: impl Iterator<Item = u32>) -> Batch {
    let mut batch = Batch { read_taps: true, ..Batch::default() };
    batch.push(&tokens.collect::<Vec<_>>(), 0, 32, &[]);
    batch
}

#[test]
fn a_lost_device_is_an_error() {
    let Some(gpu) = open() else { return };
    let mut program = gpu.compile(&layer(), CompileOptions::default()).unwrap();
    program.run(&batch(0..20)).unwrap();
    gpu.context.device.destroy();
    for _ in 0..2 {
        assert!(matches!(program.run(&batch(0..20)), Err(Error::Device(_))));
    }
    assert!(matches!(gpu.compile(&layer(), CompileOptions::default()), Err(Error::Device(_))));
}

#[test]
fn a_device_lost_during_a_pass_is_an_error() {
    let Some(gpu) = open() else { return };
    let mut program = gpu.compile(&layer(), CompileOptions::default()).unwrap();
    program.submit(&batch(0..20)).unwrap();
    gpu.context.device.destroy();
    assert!(matches!(program.wait(), Err(Error::Device(_))));
}

#[test]
fn a_validation_error_is_returned_and_the_device_stays_usable() {
    let Some(gpu) = open() else { return };
    let context = &gpu.context;
    let overrun = context.guarded(|| {
        let (buffer, mut encoder) = (context.storage("a test", 16)?, context.encoder());
        encoder.clear_buffer(&buffer, 0, Some(64));
        Ok(context.submit(encoder))
    });
    assert!(matches!(overrun, Err(Error::Device(_))));
    gpu.compile(&layer(), CompileOptions::default()).unwrap().run(&batch(0..20)).unwrap();
}
