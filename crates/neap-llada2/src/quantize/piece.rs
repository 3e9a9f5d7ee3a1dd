//! The unit of work: a run of one tensor's values.

use std::ops::Range;

use neap_quant::{DType, decode, encode};
use neap_weights::Stored;

use crate::{Error, Result};

/// Large enough for efficient reads, and small enough to share out.
const PIECE_VALUES: usize = 1 << 18;
/// Values converted at once, which stay in the first-level cache. It is a whole number of any type's blocks.
const STRIDE: usize = 4096;

pub struct Piece<'a> {
    /// The output tensor's name.
    name: &'a str,
    source: &'a Stored,
    dtype: DType,
    values: Range<usize>,
}

impl<'a> Piece<'a> {
    pub fn split(name: &'a str, source: &'a Stored, dtype: DType) -> impl Iterator<Item = Self> {
        let count = source.tensor().rows() * source.tensor().cols();
        let piece = move |start| Self { name, source, dtype, values: start..count.min(start + PIECE_VALUES) };
        (0..count).step_by(PIECE_VALUES).map(piece)
    }

    /// Reads without the mapping, whose pages would otherwise stay in this process's resident memory.
    pub fn convert(&self) -> Result<Vec<u8>> {
        let (from, to) = (self.source.tensor().dtype(), self.dtype);
        let input = self.source.read(bytes_of(from, self.values.start)..bytes_of(from, self.values.end))?;
        if from == to && to.is_quantised() {
            return Ok(input);
        }
        // F16 holds a 16-bit type's values or a block's scale, and neither may overflow.
        let limit = if to == DType::F32 { f32::MAX } else { 65_504.0 };
        let mut output = vec![0; bytes_of(to, self.values.len())];
        let mut values = [0.0; STRIDE];
        for (input, output) in input.chunks(bytes_of(from, STRIDE)).zip(output.chunks_mut(bytes_of(to, STRIDE))) {
            let values = &mut values[..input.len() / from.block_bytes() * from.block_len()];
            decode(from, input, values);
            if !values.iter().fold(true, |fits, value| fits & (value.abs() <= limit)) {
                let reason = format!("the weights for {:?} hold a NaN, or a value too large for {to}", self.name);
                return Err(Error::invalid(self.source.path(), reason));
            }
            encode(to, values, output);
        }
        Ok(output)
    }
}

fn bytes_of(dtype: DType, values: usize) -> usize {
    values / dtype.block_len() * dtype.block_bytes()
}
