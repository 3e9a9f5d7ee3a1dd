//! What computing and moving experts costs, as the adaptive policy believes it.

use std::iter::Sum;
use std::ops::{Add, Sub};

/// Up to this many rows for each expert, a processor is taken to be waiting for memory and not for arithmetic.
const MEMORY_BOUND_ROWS: f64 = 4.0;
/// How much of an estimate one measurement replaces.
const LEARNING_RATE: f64 = 0.1;

/// Some experts, run over some rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// The experts' bytes.
    pub bytes: u64,
    /// Each one's bytes times its rows, which the multiply-adds are in proportion to.
    pub row_bytes: u64,
}

impl Work {
    /// One expert of `bytes` over `rows`.
    pub fn new(bytes: u64, rows: u32) -> Self {
        Self { bytes: if rows > 0 { bytes } else { 0 }, row_bytes: bytes * u64::from(rows) }
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, row_bytes: self.row_bytes + other.row_bytes }
    }
}

impl Sub for Work {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, row_bytes: self.row_bytes - other.row_bytes }
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// A processor's speed, in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    /// For starting any work at all.
    pub fixed: f64,
    /// For reading a byte of weights.
    pub per_byte: f64,
    /// For multiplying one row by it. The two overlap.
    pub per_row_byte: f64,
}

impl Rate {
    /// The seconds that `work` takes.
    pub fn time(&self, work: Work) -> f64 {
        let busy = (work.bytes as f64 * self.per_byte).max(work.row_bytes as f64 * self.per_row_byte);
        if work.bytes == 0 { 0.0 } else { self.fixed + busy }
    }

    pub(crate) fn learn(&mut self, work: Work, seconds: f64) {
        if work.bytes == 0 {
            return;
        }
        let (bytes, row_bytes) = (work.bytes as f64, work.row_bytes as f64);
        let busy = (seconds - self.fixed).max(seconds / 2.0);
        if row_bytes <= MEMORY_BOUND_ROWS * bytes {
            learn(&mut self.per_byte, busy / bytes);
            self.per_row_byte = self.per_row_byte.min(busy / row_bytes);
        } else {
            learn(&mut self.per_row_byte, busy / row_bytes);
            self.per_byte = self.per_byte.min(busy / bytes);
        }
    }
}

/// The speeds that placement trades against each other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Costs {
    /// The host's, with any wait for the file.
    pub cpu: Rate,
    /// The device's.
    pub gpu: Rate,
    /// Seconds to bring a byte of an expert into a device slot.
    pub copy_per_byte: f64,
}

pub(crate) fn learn(estimate: &mut f64, measured: f64) {
    *estimate += LEARNING_RATE * (measured - *estimate);
}
