//! Cuts a set of products into jobs, and orders them so that the threads don't all wait for memory at once.

use std::ops::Range;

use neap_quant::HostTensor;

use super::{Encoding, PANEL, Product};
use crate::workspace::Context;

/// The most weights in a job: large beside the cost of starting it, which is about that of multiplying 10 KB.
const JOB_BYTES: usize = 1200 << 10;
/// Exact mode decodes a job's part of a matrix to f32, which should stay in the second-level cache.
const DECODED_BYTES: usize = 256 << 10;
/// Jobs are small enough that each thread has about this many, and a slow one can be helped.
const JOBS_PER_THREAD: usize = 8;
/// Where a thread's last job is cut, and the one before it, in eighths.
const TAPER: [&[usize]; 2] = [&[0, 4, 6, 7, 8], &[0, 4, 8]];
/// Unpacking a weight costs about as much as multiplying it by this many rows.
const UNPACK_ROWS: usize = 2;

impl Product<'_> {
    /// What one output costs.
    fn work_per_output(self) -> usize {
        self.matrices().count() * self.matrix.cols() * (self.rows.len() + UNPACK_ROWS)
    }

    fn bytes_per_output(self) -> usize {
        self.matrices().map(|matrix| matrix.row(0).len()).sum()
    }

    fn most_outputs_in_a_job(self) -> usize {
        let is_decoded =
            |matrix: &HostTensor| matrix.dtype().is_quantised() && self.inputs.of(matrix).encoding == Encoding::Floats;
        if self.matrices().any(is_decoded) {
            DECODED_BYTES / (size_of::<f32>() * self.matrix.cols())
        } else {
            JOB_BYTES / self.bytes_per_output()
        }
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
pub(super) struct Job {
    pub(super) product: usize,
    /// Possibly none.
    pub(super) outputs: Range<usize>,
}

#[derive(Default)]
pub(super) struct Jobs {
    /// The rows and index of each product that has any.
    by_rows: Vec<(usize, usize)>,
    sorted: Vec<Job>,
    jobs: Vec<Job>,
}

impl Jobs {
    /// Returns the jobs in order.
    pub(super) fn list<'a>(
        &mut self,
        context: &Context<'_>,
        count: usize,
        cut: Cut,
        product: impl Fn(usize) -> Product<'a>,
    ) -> &[Job] {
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

                let (outputs, row_work) = (product.matrix.rows(), product.work_per_output());
                let fitting = product.most_outputs_in_a_job().min(work / (JOBS_PER_THREAD * threads) / row_work);
                let width = if let Cut::Every(width) = cut { width } else { fitting.max(1).next_multiple_of(PANEL) };
                let len = outputs.div_ceil(parts).next_multiple_of(PANEL);
                let end = outputs.min((part + 1) * len);
                let firsts = (part * len..(part + 1) * len).step_by(width);
                jobs.extend(
                    firsts.map(|first| Job { product: index, outputs: first.min(end)..end.min(first + width) }),
                );
            }
        }
        if cut != Cut::ForSums {
            self.interleave(|job| {
                let (product, outputs) = (product(job.product), job.outputs.len() as f64);
                outputs * (product.work_per_output() as f64 * bytes_per_work - product.bytes_per_output() as f64)
            });
        }
        if !matches!(cut, Cut::Every(_)) && threads > 1 {
            self.taper(threads);
        }
        &self.jobs
    }

    /// Takes jobs from the two ends in turn, so that every stretch of the list has the mean bytes per work. A job has
    /// `spare_bytes` fewer than that.
    fn interleave(&mut self, spare_bytes: impl Fn(&Job) -> f64) {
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
            surplus += spare_bytes(job);
            self.jobs.push(job.clone());
        }
    }

    /// Cuts up the last jobs of each thread's share, so that the threads finish together. Equal shares stay equal.
    fn taper(&mut self, threads: usize) {
        let count = self.jobs.len();
        for share in (0..threads).rev() {
            for (at, eighths) in (count * share / threads..count * (share + 1) / threads).rev().zip(TAPER) {
                let Job { product, outputs: Range { start, end } } = self.jobs[at];
                let edge = |eighths: usize| end.min(start + ((end - start) * eighths / 8).next_multiple_of(PANEL));
                let pieces = eighths.windows(2).map(|pair| Job { product, outputs: edge(pair[0])..edge(pair[1]) });
                self.jobs.splice(at..=at, pieces);
            }
        }
    }
}
