//! Reads eight runs of bytes at once, transposed so that each lane of a vector is a run.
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
    /// Runs of `len` bytes, `stride` apart, if `bytes` has eight and they are at least a word apart.
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], stride: usize, len: usize) -> Option<Self> {
        let fits = stride >= 4 && stride.checked_mul(7)?.checked_add(len)? <= bytes.len();
        fits.then_some(Self { first: bytes.as_ptr(), stride, len, bytes: PhantomData })
    }

    /// The four 32-bit words at `offset` of each.
    #[inline(always)]
    pub(super) fn words<S: Ints>(self, s: S, offset: usize) -> [S::I; 4] {
        assert!(self.len >= 16 && offset <= self.len - 16);
        words_of(s, |row| {
            let len = if row < 4 { 32 } else { 16 };
            // SAFETY: `new` checked that the last run is within the bytes. Sixteen bytes from here are within a run,
            // and 32 end no later than the 16 of the run that is four further on.
            unsafe { std::slice::from_raw_parts(self.first.add(row * self.stride + offset), len) }
        })
    }

    /// As [`words`](Self::words), but all four are worked out at once, which leaves more registers for what follows.
    #[inline(always)]
    pub(super) fn quants<S: Ints>(self, s: S, offset: usize) -> [S::I; 4] {
        let [a, b, c, d] = self.words(s, offset);
        [s.in_order(a), s.in_order(b), s.in_order(c), s.in_order(d)]
    }
}

/// The first four 32-bit words of each lane's `bytes`.
#[inline(always)]
pub(super) fn words_of<'a, S: Ints>(s: S, bytes: impl Fn(usize) -> &'a [u8]) -> [S::I; 4] {
    let mut halves = [s.splat_byte(0); 4];
    for (lane, halves) in halves.iter_mut().enumerate() {
        *halves = s.load_halves(bytes(lane), bytes(lane + 4));
    }
    s.transpose(halves)
}
