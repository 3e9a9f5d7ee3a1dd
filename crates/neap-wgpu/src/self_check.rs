//! Checks the cooperative-matrix kernel on this driver before a model relies on it.

use std::sync::Arc;

use neap_ir::{Batch, CompileOptions, GraphBuilder, Program};
use neap_quant::{DType, HostTensor};

use crate::FastPaths;
use crate::context::Context;
use crate::program::GpuProgram;

/// `wanted`, less its matrices unless they give the plain kernel's results.
pub fn sound_paths(context: &Arc<Context>, wanted: FastPaths) -> FastPaths {
    let plain = FastPaths { matrix_side: None, ..wanted };
    let agree = || {
        let (expected, actual) = (product(context, plain)?, product(context, wanted)?);
        let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
        // Rounding the operands to f16 moves a sum by a few parts in 10,000 of the largest.
        Some(expected.iter().zip(actual).all(|(expected, actual)| (expected - actual).abs() <= largest / 256.0))
    };
    if wanted == plain || agree() == Some(true) { wanted } else { plain }
}

/// A product that takes several tiles each way, the last of them partial.
fn product(context: &Arc<Context>, fast_paths: FastPaths) -> Option<Vec<f32>> {
    const ROWS: usize = 51;
    const COLS: usize = 512;
    let matrix = |dtype, rows: usize| {
        let values: Vec<f32> = (0..rows * COLS).map(|i| ((i * i + rows) % 1009) as f32 / 504.0 - 1.0).collect();
        HostTensor::from_f32(dtype, &[rows, COLS], &values).ok()
    };
    let mut builder = GraphBuilder::new();
    let input = builder.embed(matrix(DType::F32, ROWS)?).ok()?;
    let scored = builder.select(input).ok()?;
    builder.head(scored, matrix(DType::Q4K, 57)?).ok()?;
    let mut program =
        GpuProgram::new(context, &builder.finish().ok()?, CompileOptions::default(), fast_paths, None).ok()?;
    let rows: Vec<u32> = (0..ROWS as u32).collect();
    let mut batch = Batch { scored: rows.clone(), read_logits: true, ..Batch::default() };
    batch.push(&rows, 0, 1, &[]);
    Some(program.run(&batch).ok()?.logits.clone())
}
