//! Cuts a set of products into jobs, and orders them so that arithmetic and memory traffic overlap.
#![allow(unsafe_code)]

use std::ops::Range;

use neap_quant::HostTensor;

use super::{Ahead, Encoding, Inputs, PANEL, Tile};
use crate::buffer::Buffer;
use crate::isa::InstructionSet;
use crate::simd::prefetch_near;
use crate::team::{Grid, Turn};
use crate::workspace::{Context, Workspace};

/// The most weights in a job: small beside the second-level cache, and large beside the cost of starting it.
const JOB_BYTES: usize = 512 << 10;
/// Jobs are small enough that each thread has about this many, so that the threads finish together.
const JOBS_PER_THREAD: usize = 16;
/// How far beyond a job's weights the prefetching is when the job ends, at least and at most. A line must outlast
/// twice the lead in the second-level cache.
const LEAD: Range<usize> = 24 << 10..72 << 10;
/// Unpacking a weight costs about as much as multiplying it by this many rows.
const UNPACK_ROWS: usize = 2;

/// One matrix, or two of one shape, times some rows.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) matrix: &'a HostTensor,
    pub(crate) twin: Option<&'a HostTensor>,
    pub(crate) inputs: &'a Inputs,
    pub(crate) rows: &'a [u32],
}

impl<'a> Product<'a> {
    fn matrices(self) -> impl Iterator<Item = &'a HostTensor> {
        [Some(self.matrix), self.twin].into_iter().flatten()
    }

    /// What one output costs.
    fn work_per_output(self) -> usize {
        self.matrices().count() * self.matrix.cols() * (self.rows.len() + UNPACK_ROWS)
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

/// How products are cut into jobs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cut {
    Freely,
    /// Into jobs of this many outputs, but for a product's last.
    Every(usize),
    /// For products with as many outputs, which are to be added up. Jobs that share an output finish one at a time, in
    /// the order of their products.
    ForSums,
}

#[derive(Clone)]
struct Job {
    product: usize,
    outputs: Range<usize>,
    bytes: usize,
    work: usize,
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

/// The list of jobs, kept so that a pass allocates nothing.
#[derive(Default)]
pub(crate) struct Schedule {
    /// The rows and index of each product that has any.
    by_rows: Vec<(usize, usize)>,
    sorted: Vec<Job>,
    jobs: Vec<Job>,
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
        let bytes_per_work = self.list(context, count, cut, &product);
        self.runs += 1;
        let (jobs, run, isa) = (&self.jobs, self.runs, context.isa);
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

    /// Lists the jobs, and returns their mean bytes per work.
    fn list<'a>(
        &mut self,
        context: &Context<'_>,
        count: usize,
        cut: Cut,
        product: impl Fn(usize) -> Product<'a>,
    ) -> f64 {
        self.by_rows.clear();
        let (mut bytes, mut work) = (0, 0);
        for (index, product) in (0..count).map(&product).enumerate().filter(|(_, product)| !product.rows.is_empty()) {
            self.by_rows.push((product.rows.len(), index));
            work += product.matrix.rows() * product.work_per_output();
            for matrix in product.matrices() {
                let rounded = product.inputs.of(matrix).encoding != Encoding::Floats;
                context.count(matrix.bytes().len(), matrix.rows() * matrix.cols() * product.rows.len(), rounded);
                bytes += matrix.bytes().len();
            }
        }
        let (threads, bytes_per_work) = (context.crew.threads(), bytes as f64 / work as f64);
        // For sums each thread has a part of every product, in as many jobs, though some may be past the end.
        let (parts, jobs) = if cut == Cut::ForSums {
            (threads, &mut self.jobs)
        } else {
            self.by_rows.sort_unstable();
            (1, &mut self.sorted)
        };
        jobs.clear();
        for part in 0..parts {
            for &(_, index) in &self.by_rows {
                let product = product(index);
                let row_bytes: usize = product.matrices().map(|matrix| matrix.row(0).len()).sum();
                let (outputs, row_work) = (product.matrix.rows(), product.work_per_output());
                let fitting = (JOB_BYTES / row_bytes).min(work / (JOBS_PER_THREAD * threads) / row_work);
                let width = if let Cut::Every(width) = cut { width } else { fitting.max(1).next_multiple_of(PANEL) };
                let len = if parts == 1 { outputs } else { outputs.div_ceil(parts).next_multiple_of(PANEL) };
                let end = outputs.min((part + 1) * len);
                jobs.extend((part * len..(part + 1) * len).step_by(width).map(|first| {
                    let outputs = first.min(end)..end.min(first + width);
                    Job { product: index, bytes: outputs.len() * row_bytes, work: outputs.len() * row_work, outputs }
                }));
            }
        }
        if cut != Cut::ForSums {
            self.interleave(bytes_per_work);
        }
        bytes_per_work
    }

    /// Takes jobs from the two ends in turn, so that every stretch of the list has the mean bytes per work.
    fn interleave(&mut self, bytes_per_work: f64) {
        let (mut light, mut heavy, mut surplus) = (0, self.sorted.len(), 0.0);
        self.jobs.clear();
        // A heavy product is taken from its first job too, so that its weights are read forwards.
        let mut heavy_product = heavy..heavy;
        while self.jobs.len() < self.sorted.len() {
            if heavy_product.is_empty() {
                let same = |job: &&Job| job.product == self.sorted[heavy - 1].product;
                heavy_product = heavy - self.sorted[light..heavy].iter().rev().take_while(same).count()..heavy;
                heavy = heavy_product.start;
            }
            let index = if surplus > 0.0 && light < heavy { &mut light } else { &mut heavy_product.start };
            let job = &self.sorted[*index];
            *index += 1;
            surplus += job.work as f64 * bytes_per_work - job.bytes as f64;
            self.jobs.push(job.clone());
        }
    }
}
