//! The rows that a matrix multiplies, in the form that its kernel reads.

use bytemuck::cast_slice_mut;
use neap_ir::Precision;
use neap_quant::{DType, HostTensor};

use super::formats::with_format;
use super::{float, rounded};
use crate::buffer::{Buffer, LINE, Line};
use crate::isa::{InstructionSet, with_ints};
use crate::simd::{prefetch_near, prefetch_to_write};
use crate::workspace::Context;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Encoding {
    /// f32, padded with zeros.
    #[default]
    Floats,
    /// Eight bits, arranged for weights of this type.
    Rounded(DType),
}

#[derive(Default)]
pub(crate) struct Input {
    pub(super) encoding: Encoding,
    pub(super) cols: usize,
    lines: Buffer,
    stride: usize,
}

impl Input {
    #[inline(always)]
    pub(super) fn row(&self, row: u32) -> &[Line] {
        &self.lines.get()[row as usize * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub(super) fn spans(&self, row: u32) -> &[rounded::Rounded] {
        rounded::spans(self.row(row), self.cols)
    }

    /// Makes room for `rows`, which are then filled by [`encode`].
    pub(super) fn resize(&mut self, encoding: Encoding, rows: usize, cols: usize) -> (&mut [Line], usize) {
        let lines = match encoding {
            Encoding::Floats => cols.next_multiple_of(float::PADDING) * size_of::<f32>() / LINE,
            Encoding::Rounded(_) => rounded::bytes(cols).div_ceil(LINE),
        };
        // An odd stride spreads the rows over the cache's sets.
        (self.encoding, self.cols, self.stride) = (encoding, cols, lines | 1);
        (self.lines.resize(rows * self.stride), self.stride)
    }
}

pub(super) fn encode(isa: InstructionSet, encoding: Encoding, values: &[f32], row: &mut [Line]) {
    match encoding {
        Encoding::Floats => {
            let (row, padding) = cast_slice_mut(row).split_at_mut(values.len());
            row.copy_from_slice(values);
            padding.fill(0.0);
        }
        Encoding::Rounded(dtype) => {
            with_format!(dtype, W => with_ints!(isa, |s| rounded::round::<_, W>(s, values, row)));
        }
    }
}

/// The same rows in each encoding that some matrices need.
#[derive(Default)]
pub(crate) struct Inputs {
    inputs: Vec<Input>,
    used: usize,
    precision: Precision,
}

impl Inputs {
    /// Encodes `values` for each of `matrices`, which have as many columns.
    pub(crate) fn fill<'a>(
        &mut self,
        context: &Context<'_>,
        precision: Precision,
        values: &[f32],
        matrices: impl IntoIterator<Item = &'a HostTensor>,
    ) {
        (self.used, self.precision) = (0, precision);
        for matrix in matrices {
            let encoding = self.encoding(matrix);
            if self.find(encoding).is_some() {
                continue;
            }
            self.used += 1;
            self.inputs.resize_with(self.used.max(self.inputs.len()), Input::default);
            let (isa, cols) = (context.isa, matrix.cols());
            let (lines, stride) = self.inputs[self.used - 1].resize(encoding, values.len() / cols, cols);
            context.crew.for_rows(lines, stride, |_, row, out| {
                // Other cores wrote some of the values, and last read `out`.
                let (values, later) = values[row * cols..].split_at(cols);
                prefetch_near(later.get(..cols).unwrap_or_default());
                prefetch_to_write(out);
                encode(isa, encoding, values, out);
            });
        }
    }

    /// The encoding for one of the matrices that it was filled for.
    pub(super) fn of(&self, matrix: &HostTensor) -> &Input {
        self.find(self.encoding(matrix)).expect("the inputs were filled for this matrix")
    }

    pub(crate) fn bytes(&self) -> usize {
        self.inputs.iter().map(|input| input.lines.bytes()).sum()
    }

    fn find(&self, encoding: Encoding) -> Option<&Input> {
        self.inputs[..self.used].iter().find(|input| input.encoding == encoding)
    }

    fn encoding(&self, matrix: &HostTensor) -> Encoding {
        self.precision.input_block(matrix.dtype()).map_or(Encoding::Floats, |_| Encoding::Rounded(matrix.dtype()))
    }
}
