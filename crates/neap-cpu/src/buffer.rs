use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

/// The bytes in a cache line.
pub(crate) const LINE: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line([u8; LINE]);

/// Working memory that is aligned for any vector, and only grows.
#[derive(Default)]
pub(crate) struct Buffer {
    lines: Vec<Line>,
    len: usize,
}

impl Buffer {
    /// Makes it `count` elements long. They hold whatever was there before.
    pub(crate) fn resize<T: Pod>(&mut self, count: usize) -> &mut [T] {
        self.len = count * size_of::<T>();
        let lines = self.len.div_ceil(LINE);
        if lines > self.lines.len() {
            self.lines.reserve_exact(lines - self.lines.len());
            self.lines.resize(lines, Line::zeroed());
        }
        cast_slice_mut(&mut cast_slice_mut::<_, u8>(&mut self.lines)[..self.len])
    }

    pub(crate) fn get<T: Pod>(&self) -> &[T] {
        cast_slice(&cast_slice::<_, u8>(&self.lines)[..self.len])
    }

    pub(crate) fn bytes(&self) -> usize {
        self.lines.len() * LINE
    }
}
