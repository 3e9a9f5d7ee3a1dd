//! Matrix products: the kernels, and how a pass's products are shared among threads.

use std::ops::Range;

use bytemuck::cast_slice;
use neap_quant::DType;

use crate::buffer::Buffer;
use crate::isa::{InstructionSet, with_floats, with_ints};
use crate::simd::Ints;

mod ahead;
mod float;
mod formats;
mod input;
mod integer;
mod jobs;
mod lanes;
mod panels;
mod rounded;
mod schedule;
mod strips;

pub(crate) use ahead::Cursor;
use formats::{Format, with_format};
pub(crate) use input::Inputs;
use input::{Encoding, Input};
pub(crate) use jobs::Cut;
pub(crate) use schedule::{Finished, Product, Schedule, Space};

/// The weight rows that a kernel takes together.
const PANEL: usize = 16;

/// One call of a kernel: some consecutive rows of a matrix, times some rows of an input.
struct Tile<'a> {
    weights: &'a [u8],
    row_bytes: usize,
    /// The rows of `weights`.
    outputs: usize,
    input: &'a Input,
    rows: &'a [u32],
    /// Whether the last tile had this shape and these inputs.
    same_inputs: bool,
    /// For each of `rows`, one output for each row of `weights`, and then padding up to `stride`: a whole [`PANEL`].
    out: &'a mut [f32],
    stride: usize,
    /// The weights that this thread is likely to read next.
    next: &'a [u8],
    sums: &'a mut Buffer,
}

impl Tile<'_> {
    fn multiply(self, isa: InstructionSet, dtype: DType, scratch: &mut [Buffer; 2]) {
        match (self.input.encoding, dtype) {
            (Encoding::Rounded(_), _) => {
                with_format!(dtype, W => with_ints!(isa, |s| self.multiply_rounded::<_, W>(s, scratch)))
            }
            (Encoding::Floats, DType::F32) => with_floats!(isa, |s| float::multiply::<_, float::F32>(s, self)),
            (Encoding::Floats, DType::F16) => with_floats!(isa, |s| float::multiply::<_, float::F16>(s, self)),
            (Encoding::Floats, DType::BF16) => with_floats!(isa, |s| float::multiply::<_, float::BF16>(s, self)),
            (Encoding::Floats, _) => {
                let floats = scratch[0].resize(self.outputs * self.input.cols);
                neap_quant::decode(dtype, self.weights, floats);
                let tile = Tile { weights: cast_slice(floats), row_bytes: 4 * self.input.cols, ..self };
                tile.multiply(isa, DType::F32, &mut Default::default());
            }
        }
    }

    #[inline(always)]
    fn multiply_rounded<S: Ints, W: Format>(self, s: S, scratch: &mut [Buffer; 2]) {
        if S::NATIVE && strips::suits(&self) {
            strips::multiply::<S, W>(s, self, scratch);
        } else {
            s.enter(
                #[inline(always)]
                || panels::multiply::<S, W>(s, self, &mut scratch[0]),
            );
        }
    }
}

/// Splits `0..len` into the fewest ranges of at most `most`, as evenly as can be.
#[inline(always)]
fn even_chunks(len: usize, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let count = len.div_ceil(most);
    let (size, longer) = (len / count.max(1), len % count.max(1));
    let start = move |chunk: usize| chunk * size + chunk.min(longer);
    (0..count).map(move |chunk| start(chunk)..start(chunk + 1))
}

#[inline(always)]
fn halves(bytes: &[u8]) -> [&[u8]; 2] {
    bytes.split_at(bytes.len() / 2).into()
}
