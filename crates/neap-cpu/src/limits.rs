//! Measures what this machine can do at best, to put a benchmark's figures beside.

use std::hint::black_box;
use std::time::Instant;

use neap_ir::Precision;

use crate::backend::{CpuBackend, CpuOptions, Error};
use crate::isa::{with_floats, with_ints};
use crate::program::Runner;
use crate::simd::{Floats, Ints, prefetch};

/// Far more than any cache holds.
const READ_BYTES: usize = 1 << 30;
const STREAMS: usize = 4;
const TURNS: usize = 1 << 20;
const TRIES: usize = 7;

/// The best rates of some threads together.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    /// Reading from memory.
    pub read_bytes_per_second: f64,
    /// f32 multiply-adds, from registers.
    pub f32_macs_per_second: f64,
    /// 8-bit multiply-adds, from the first-level cache.
    pub int8_macs_per_second: f64,
}

/// Measures [`Limits`] with the fastest kernels. It takes about a second and 1 GiB.
pub fn measure_limits(threads: usize) -> Result<Limits, Error> {
    let backend = CpuBackend::new(CpuOptions { threads: Some(threads), instruction_set: None })?;
    let (isa, memory) = (backend.instruction_set(), vec![1_u64; READ_BYTES / 8]);
    Ok(Runner::new(backend.helpers, isa, Precision::Fast).run(|context| {
        let best_rate = |work: &(dyn Fn(usize) -> usize + Sync)| {
            let rate = |_| {
                let (start, mut done) = (Instant::now(), vec![0; threads]);
                context.crew.for_rows(&mut done, 1, |_, thread, done| done[0] = work(thread));
                done.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
            };
            (0..TRIES).map(rate).fold(0.0, f64::max)
        };
        let share = memory.len() / threads;
        Limits {
            read_bytes_per_second: best_rate(&|thread| {
                with_floats!(isa, |_s| read(&memory[thread * share..][..share]))
            }),
            f32_macs_per_second: best_rate(&|_| with_floats!(isa, |s| multiply_floats(s))),
            int8_macs_per_second: best_rate(&|_| with_ints!(isa, |s| multiply_bytes(s))),
        }
    }))
}

/// One thread reads fastest from several places at once.
#[inline(always)]
fn read(memory: &[u64]) -> usize {
    let lines = memory.as_chunks::<8>().0;
    let (len, mut sum) = (lines.len() / STREAMS, 0);
    for index in 0..len {
        for stream in 0..STREAMS {
            let line = &lines[stream * len + index];
            prefetch::<false>(line.as_ptr().addr() + 1024);
            sum ^= line[0];
        }
    }
    black_box(sum);
    len * STREAMS * 64
}

#[inline(always)]
fn multiply_floats<S: Floats>(s: S) -> usize {
    let (factor, mut sums) = (black_box(s.splat(1e-3)), black_box([s.splat(0.0); 12]));
    for _ in 0..TURNS {
        for sum in &mut sums {
            *sum = s.mul_add(factor, factor, *sum);
        }
    }
    black_box(sums);
    TURNS * 12 * S::LANES
}

#[inline(always)]
fn multiply_bytes<S: Ints>(s: S) -> usize {
    let (weights, inputs) = (black_box([s.splat_byte(1); 2]), [[[s.splat_byte(1); 2]; 6]; 32]);
    let mut sums = [s.splat_byte(0); 6];
    for _ in 0..TURNS / inputs.len() {
        for inputs in black_box(&inputs) {
            for (sum, inputs) in sums.iter_mut().zip(inputs) {
                *sum = s.dot(s.dot(*sum, weights[0], inputs[0]), weights[1], inputs[1]);
            }
        }
    }
    black_box(sums);
    TURNS * 12 * 32
}
