//! Prefetching weights at the pace of the arithmetic.
//!
//! An expert with one row waits for memory, and one with many leaves it idle. Jobs of the two kinds alternate, and each
//! prefetches in proportion to its own work, so memory stays busy throughout and the light jobs find their weights
//! in the cache.

use std::collections::VecDeque;
use std::ops::Range;

use crate::buffer::LINE;
use crate::simd::prefetch;

/// The smallest page of any system.
const PAGE: usize = 4096;

/// One thread's queue of addresses to prefetch.
#[derive(Default)]
pub(crate) struct Ahead {
    queue: VecDeque<Range<usize>>,
    bytes_in_queue: usize,
    cursor: Cursor,
    /// The bytes that the next kernel is to prefetch.
    allowance: usize,
}

/// The part of an [`Ahead`] that a kernel keeps in registers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    address: usize,
    end: usize,
    stride: usize,
}

impl Ahead {
    pub(crate) fn clear(&mut self) {
        self.queue.clear();
        (self.bytes_in_queue, self.cursor) = (0, Cursor::default());
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        // A page's first prefetch waits for its address to be translated. Side by side, those waits overlap.
        bytes.chunks(PAGE).for_each(|page| prefetch::<false>(page.as_ptr().addr()));
        self.queue.push_back(bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len());
        self.bytes_in_queue += bytes.len();
    }

    /// The bytes that are yet to be prefetched.
    pub(crate) fn queued_bytes(&self) -> usize {
        self.bytes_in_queue + self.cursor.end.saturating_sub(self.cursor.address)
    }

    pub(crate) fn allow(&mut self, bytes: usize) {
        self.allowance = bytes;
    }

    /// Spreads the allowance over this many prefetches.
    pub(crate) fn pace(&mut self, prefetches: usize) {
        self.cursor.stride = std::mem::take(&mut self.allowance).div_ceil(prefetches.max(1)).min(LINE);
    }

    #[inline(always)]
    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    #[inline(always)]
    pub(crate) fn resume(&mut self, cursor: Cursor) {
        self.cursor = cursor;
    }
}

impl Cursor {
    /// Moves to the next range if this one is done. Between calls the cursor may run past its end, harmlessly.
    #[inline(always)]
    pub(crate) fn turn_corner(&mut self, ahead: &mut Ahead) {
        if self.address >= self.end {
            *self = match ahead.queue.pop_front() {
                Some(next) => {
                    ahead.bytes_in_queue -= next.len();
                    Self { address: next.start, end: next.end, stride: self.stride }
                }
                // With nothing left, it rests on memory that is certain to be cached.
                None => Self { address: std::ptr::from_ref(ahead).addr(), end: 0, stride: 0 },
            };
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&mut self, times: usize) {
        for _ in 0..times {
            prefetch::<false>(self.address);
            self.address += self.stride;
        }
    }
}
