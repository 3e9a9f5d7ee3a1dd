//! Runs a set of products as jobs, each of which prefetches for the next.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_quant::HostTensor;

use super::jobs::{Cut, Jobs};
use super::{Ahead, Inputs, PANEL, Tile};
use crate::buffer::Buffer;
use crate::isa::InstructionSet;
use crate::simd::prefetch_near;
use crate::team::{Grid, Turn};
use crate::workspace::{Context, Workspace};

/// How far beyond a job's weights the prefetching is when the job ends, at least and at most. A line must outlast
/// twice the lead in the second-level cache.
const LEAD: Range<usize> = 24 << 10..72 << 10;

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
        values.chunks_exact(len.next_multiple_of(PANEL)).map(move |row| &row[..len])
    }

    /// This job's part of `row` in `grid`.
    ///
    /// # Safety
    /// No other product may write that row, unless they are cut [`Cut::ForSums`], and a part has one use at a time.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn part<'g>(&self, grid: &'g Grid<'_, f32>, row: usize) -> &'g mut [f32] {
        // SAFETY: the product's other jobs have other columns, and other products' don't write them now.
        unsafe { grid.part(row, self.outputs.clone()) }
    }
}

/// One thread's working space.
#[derive(Default)]
pub(crate) struct Space {
    pub(crate) ahead: Ahead,
    /// The schedule's run and the job within it that `ahead` expects next.
    expected: (u64, usize),
    /// The first job that isn't in `ahead`, and the bytes of those from the expected one up to it.
    unqueued: usize,
    queued_job_bytes: usize,
    values: [Buffer; 2],
    sums: Buffer,
    /// Quantised weights in the form that a kernel reads, which in exact mode is floats, and inputs to match.
    scratch: [Buffer; 2],
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        self.values.iter().chain(&self.scratch).chain([&self.sums]).map(Buffer::bytes).sum()
    }

    /// Computes some outputs of a product, prefetching `allowance` bytes meanwhile.
    pub(crate) fn compute(
        &mut self,
        isa: InstructionSet,
        product: Product<'_>,
        outputs: Range<usize>,
        allowance: usize,
    ) -> [&[f32]; 2] {
        let Self { ahead, values, sums, scratch, .. } = self;
        let stride = outputs.len().next_multiple_of(PANEL);
        let mut last_type = None;
        values[1].resize::<f32>(0);
        for ((matrix, weights), values) in product.weights(outputs.clone()).zip(&mut *values) {
            ahead.allow(allowance / product.matrices().count());
            let (input, rows) = (product.inputs.of(matrix), product.rows);
            let (row_bytes, out) = (weights.len() / outputs.len(), values.resize(rows.len() * stride));
            let same_inputs = last_type.replace(matrix.dtype()) == Some(matrix.dtype());
            Tile { weights, row_bytes, outputs: outputs.len(), input, rows, same_inputs, out, stride, ahead, sums }
                .multiply(isa, matrix.dtype(), scratch);
        }
        [values[0].get(), values[1].get()]
    }
}

/// Kept from one run to the next, so that a pass allocates nothing.
#[derive(Default)]
pub(crate) struct Schedule {
    jobs: Jobs,
    runs: u64,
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
        let (jobs, bytes_per_work) = self.jobs.list(context, count, cut, &product);
        self.runs += 1;
        let (run, isa) = (self.runs, context.isa);
        let work = |workspace: &mut Workspace, index: usize, turn: Option<&Turn<'_>>| {
            let (space, job) = (&mut workspace.matmul, &jobs[index]);
            if job.outputs.is_empty() {
                return;
            }
            if std::mem::replace(&mut space.expected, (run, index + 1)) != (run, index) {
                // Nothing has fetched this job's weights, and its kernel would wait for each line in turn.
                product(job.product)
                    .weights(job.outputs.clone())
                    .for_each(|(_, bytes)| prefetch_near(&bytes[..bytes.len().min(LEAD.start)]));
                space.ahead.clear();
                (space.unqueued, space.queued_job_bytes) = (index + 1, job.bytes);
            }
            while space.queued_job_bytes < job.bytes + LEAD.end
                && let Some(later) = jobs.get(space.unqueued)
            {
                product(later.product).weights(later.outputs.clone()).for_each(|(_, bytes)| space.ahead.push(bytes));
                space.queued_job_bytes += later.bytes;
                space.unqueued += 1;
            }
            let fetched = space.queued_job_bytes.saturating_sub(space.ahead.queued_bytes());
            let to_reach = |lead: usize| (job.bytes + lead).saturating_sub(fetched);
            let allowance =
                ((job.work as f64 * bytes_per_work) as usize).clamp(to_reach(LEAD.start), to_reach(LEAD.end));
            space.queued_job_bytes -= job.bytes;
            let values = space.compute(isa, product(job.product), job.outputs.clone(), allowance);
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
