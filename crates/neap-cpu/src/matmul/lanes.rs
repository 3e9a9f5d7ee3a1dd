//! Reads eight rows of bytes at once, transposed so that each lane of a vector is a row.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::simd::Ints;

/// Eight runs of bytes, evenly spaced. Their bounds are checked once, since a kernel reads them in hundreds of pieces.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    first: *const u8,
    stride: usize,
    len: usize,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Rows<'a> {
    /// Runs of `len` bytes, `stride` apart, if `bytes` has eight.
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], stride: usize, len: usize) -> Option<Self> {
        let fits = stride.checked_mul(7)?.checked_add(len)? <= bytes.len();
        fits.then_some(Self { first: bytes.as_ptr(), stride, len, bytes: PhantomData })
    }

    /// The four 32-bit words at `offset` of each.
    #[inline(always)]
    pub(super) fn words<S: Ints>(self, s: S, offset: usize) -> [S::I; 4] {
        assert!(self.len >= 16 && offset <= self.len - 16);
        // SAFETY: `new` checked that the last run is within the bytes, and these 16 are within a run.
        let piece = |row: usize| unsafe { std::slice::from_raw_parts(self.first.add(row * self.stride + offset), 16) };
        let mut halves = [s.splat_byte(0); 4];
        for (row, halves) in halves.iter_mut().enumerate() {
            *halves = s.load_halves(piece(row), piece(row + 4));
        }
        s.transpose(halves)
    }
}
