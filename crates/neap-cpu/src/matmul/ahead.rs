//! Prefetching weights at the pace of the arithmetic.
//!
//! An expert with one row waits for memory, and one with many leaves it idle. Jobs of the two kinds alternate, and each
//! prefetches in proportion to its own work, so memory stays busy throughout and the light jobs find their weights
//! in the cache.

use std::collections::VecDeque;
use std::ops::Range;

use crate::buffer::LINE;
use crate::simd::prefetch;

/// One thread's queue of addresses to prefetch.
#[derive(Default)]
pub(crate) struct Ahead {
    queue: VecDeque<Range<usize>>,
    /// What is left of the first range, which is no longer in the queue.
    current: Range<usize>,
    queued_bytes: usize,
    /// What the next kernel is to prefetch, and of that what each of its bursts is to.
    allowance: usize,
    per_burst: usize,
    owed: usize,
}

impl Ahead {
    pub(crate) fn clear(&mut self) {
        self.queue.clear();
        (self.current, self.queued_bytes, self.owed) = (0..0, 0, 0);
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.queue.push_back(bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len());
        self.queued_bytes += bytes.len();
    }

    /// The bytes that are yet to be prefetched.
    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub(crate) fn allow(&mut self, bytes: usize) {
        self.allowance = bytes;
    }

    /// Spreads the allowance over this many bursts.
    #[inline(always)]
    pub(crate) fn pace(&mut self, bursts: usize) {
        (self.per_burst, self.owed) = (std::mem::take(&mut self.allowance).div_ceil(bursts.max(1)), 0);
    }

    /// The next addresses, to be prefetched over this many turns of a loop.
    #[inline(always)]
    pub(crate) fn burst(&mut self, turns: usize) -> Burst {
        if self.current.is_empty()
            && let Some(next) = self.queue.pop_front()
        {
            self.current = next;
        }
        self.owed += self.per_burst;
        let (address, bytes) = (self.current.start, self.owed.min(self.current.len()));
        self.current.start += bytes;
        self.owed -= bytes;
        self.queued_bytes -= bytes;
        // With nothing left, it points at memory that is certain to be cached.
        let address = if bytes == 0 { std::ptr::from_ref(self).addr() } else { address };
        Burst { address, stride: bytes.div_ceil(turns) }
    }
}

pub(crate) struct Burst {
    address: usize,
    stride: usize,
}

impl Burst {
    /// One turn of a loop so short that it never gets through more than a line.
    #[inline(always)]
    pub(crate) fn fetch_line(&mut self) {
        prefetch(self.address);
        self.address += self.stride;
    }

    /// One turn of a longer loop.
    #[inline(always)]
    pub(crate) fn fetch_lines(&mut self) {
        let mut offset = 0;
        while offset < self.stride {
            prefetch(self.address + offset);
            offset += LINE;
        }
        self.address += self.stride;
    }
}
