//! Prefetching weights a *window* ahead of the arithmetic.
//!
//! A window is fetched as two halves side by side, since a core gets more from memory in two streams than in one.

use super::halves;
use crate::buffer::LINE;
use crate::simd::prefetch;

/// The windows that follow the one that a kernel is multiplying.
pub(super) struct Ahead<'a> {
    rest: &'a [u8],
    next: &'a [u8],
    window: usize,
}

impl<'a> Ahead<'a> {
    /// Asks for the first window of `weights` at once, in case nothing has. `next` is read after them.
    #[inline(always)]
    pub(super) fn new(weights: &'a [u8], next: &'a [u8], window: usize) -> Self {
        let (mut ahead, pairs) = (Self { rest: weights, next, window }, window.div_ceil(2 * LINE));
        ahead.cursor(pairs).prefetch(pairs);
        ahead
    }

    /// The next window, to be fetched in this many `pairs` of lines.
    #[inline(always)]
    pub(super) fn cursor(&mut self, pairs: usize) -> Cursor {
        let bytes = if self.rest.is_empty() { self.next } else { self.rest };
        let window = &bytes[..self.window.min(bytes.len())];
        self.rest = self.rest.get(window.len()..).unwrap_or_default();
        Cursor::new(halves(window), pairs)
    }
}

/// A place in two streams of one length. It may run past their ends, harmlessly.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    address: usize,
    gap: usize,
    stride: usize,
}

impl Cursor {
    /// Spreads `streams` over this many `pairs` of prefetches.
    #[inline(always)]
    pub(crate) fn new(streams: [&[u8]; 2], pairs: usize) -> Self {
        let [first, second] = streams.map(|stream| stream.as_ptr().addr());
        Self {
            address: first,
            gap: second.wrapping_sub(first),
            stride: streams[0].len().div_ceil(pairs.max(1)).min(LINE),
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&mut self, pairs: usize) {
        for _ in 0..pairs {
            prefetch::<false>(self.address);
            prefetch::<false>(self.address.wrapping_add(self.gap));
            self.address += self.stride;
        }
    }
}
