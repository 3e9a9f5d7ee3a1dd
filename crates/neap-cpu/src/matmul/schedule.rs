//! Runs a set of products as jobs, each of which prefetches for the next.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_quant::HostTensor;

use super::jobs::{Cut, Jobs};
use super::{Inputs, PANEL, Tile};
use crate::buffer::Buffer;
use crate::isa::InstructionSet;
use crate::simd::prefetch_to_write;
use crate::team::{Grid, Turn};
use crate::workspace::{Context, Workspace};

/// One matrix, or two of one shape, times some rows.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) matrix: &'a HostTensor,
    pub(crate) twin: Option<&'a HostTensor>,
    pub(crate) inputs: &'a Inputs,
    pub(crate) rows: &'a [u32],
}

impl<'a> Product<'a> {
    pub(super) fn matrices(self) -> impl Iterator<Item = &'a HostTensor> {
        [Some(self.matrix), self.twin].into_iter().flatten()
    }

    fn weights(self, outputs: Range<usize>) -> impl Iterator<Item = (&'a HostTensor, &'a [u8])> {
        self.matrices().map(move |matrix| {
            let row_bytes = matrix.row(0).len();
            (matrix, &matrix.bytes()[outputs.start * row_bytes..outputs.end * row_bytes])
        })
    }
}

/// The room that a kernel has for a row of this many outputs.
#[inline(always)]
fn padded(outputs: usize) -> usize {
    outputs.next_multiple_of(PANEL)
}

/// A job's results. No other job has the same outputs of the same product.
pub(crate) struct Finished<'a> {
    pub(crate) product: usize,
    pub(crate) outputs: Range<usize>,
    /// For each of the product's rows, those outputs of its matrix, and the same of its twin.
    values: [&'a [f32]; 2],
}

impl Finished<'_> {
    /// Each row's index within the product, and its values.
    #[inline(always)]
    pub(crate) fn rows(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.rows_of(self.values[0]).enumerate()
    }

    #[inline(always)]
    pub(crate) fn twin_rows(&self) -> impl Iterator<Item = &[f32]> {
        self.rows_of(self.values[1])
    }

    #[inline(always)]
    fn rows_of<'v>(&self, values: &'v [f32]) -> impl Iterator<Item = &'v [f32]> {
        let len = self.outputs.len();
        values.chunks_exact(padded(len)).map(move |row| &row[..len])
    }

    /// This job's part of `row` in `grid`.
    ///
    /// # Safety
    /// No other product may write that row, unless they are cut [`Cut::ForSums`], and a part has one use at a time.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn part<'g>(&self, grid: &'g Grid<'_, f32>, row: usize) -> &'g mut [f32] {
        // SAFETY: the product's other jobs have other columns, and other products' don't write them now.
        let part = unsafe { grid.part(row, self.outputs.clone()) };
        prefetch_to_write(part);
        part
    }
}

/// One thread's working space.
#[derive(Default)]
pub(crate) struct Space {
    values: [Buffer; 2],
    sums: Buffer,
    /// Quantised weights in the form that a kernel reads, which in exact mode is floats, and inputs to match.
    scratch: [Buffer; 2],
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        self.values.iter().chain(&self.scratch).chain([&self.sums]).map(Buffer::bytes).sum()
    }

    /// Computes some outputs of a product, and ends by prefetching the start of `next`.
    pub(crate) fn compute(
        &mut self,
        isa: InstructionSet,
        product: Product<'_>,
        outputs: Range<usize>,
        next: &[u8],
    ) -> [&[f32]; 2] {
        let Self { values, sums, scratch, .. } = self;
        let stride = padded(outputs.len());

        let mut last_type = None;
        values[1].resize::<f32>(0);
        let following = product.weights(outputs.clone()).skip(1).map(|(_, weights)| weights).chain([next]);
        for (((matrix, weights), next), values) in product.weights(outputs.clone()).zip(following).zip(&mut *values) {
            let (input, rows) = (product.inputs.of(matrix), product.rows);
            let (row_bytes, out) = (weights.len() / outputs.len(), values.resize(rows.len() * stride));
            let same_inputs = last_type.replace(matrix.dtype()) == Some(matrix.dtype());
            Tile { weights, row_bytes, outputs: outputs.len(), input, rows, same_inputs, out, stride, next, sums }
                .multiply(isa, matrix.dtype(), scratch);
        }
        [values[0].get(), values[1].get()]
    }
}

/// Kept from one run to the next, so that a pass allocates nothing.
#[derive(Default)]
pub(crate) struct Schedule {
    jobs: Jobs,
}

impl Schedule {
    /// Computes `product(i)` for each `i` below `count`, and hands each job's results to `finish`.
    pub(crate) fn run<'a>(
        &mut self,
        context: &Context<'_>,
        count: usize,
        cut: Cut,
        product: impl Fn(usize) -> Product<'a> + Sync,
        finish: impl Fn(Finished<'_>) + Sync,
    ) {
        let (jobs, isa) = (self.jobs.list(context, count, cut, &product), context.isa);

        let work = |workspace: &mut Workspace, index: usize, turn: Option<&Turn<'_>>| {
            let (space, job) = (&mut workspace.matmul, &jobs[index]);
            if job.outputs.is_empty() {
                return;
            }
            let next = jobs[index + 1..].iter().find(|job| !job.outputs.is_empty()).unwrap_or(job);
            let next = product(next.product).weights(next.outputs.clone()).next().map_or(&[][..], |(_, bytes)| bytes);
            let values = space.compute(isa, product(job.product), job.outputs.clone(), next);
            turn.inspect(|turn| turn.wait());
            finish(Finished { product: job.product, outputs: job.outputs.clone(), values });
        };
        if cut == Cut::ForSums {
            context.crew.run_in_turn(jobs.len(), |workspace, index, turn| work(workspace, index, Some(turn)));
        } else {
            context.crew.run(jobs.len(), |workspace, index| work(workspace, index, None));
        }
    }
}
