//! How a matrix lies on the device, which `weights.wgsl` reads.
//!
//! A row is cut into *units*: 256 quantised values or 32 floats, in 16-byte *chunks*. A *panel* is 32 rows, interleaved
//! chunk by chunk so that neighbouring threads read neighbouring chunks. Codes and scales keep the file's bits, so
//! packing only moves bytes, and adds at most 2% to them.

use neap_quant::{DType, HostTensor};

pub const PANEL_ROWS: usize = 32;
/// A thread takes rows `i` and `i + PANEL_PAIRS` of a panel.
pub const PANEL_PAIRS: usize = PANEL_ROWS / 2;
pub const CHUNK_BYTES: usize = 16;

/// One unit of one row: its chunks, then the words that are too few to fill another.
#[derive(Debug, Clone, Copy)]
pub struct Unit {
    pub values: usize,
    pub chunks: usize,
    pub tail_words: usize,
}

impl Unit {
    pub fn of(dtype: DType) -> Self {
        let values = if dtype.is_quantised() { 256 } else { 32 };
        let words = (values / dtype.block_len() * dtype.block_bytes()).div_ceil(4);
        Self { values, chunks: words / 4, tail_words: words % 4 }
    }

    /// The chunks that one unit of a whole panel takes.
    pub fn panel_chunks(self) -> usize {
        PANEL_ROWS * (4 * self.chunks + self.tail_words) / 4
    }
}

/// A matrix, or a gate and an up matrix of one type whose rows alternate in runs of [`PANEL_PAIRS`].
#[derive(Debug, Clone, Copy)]
pub struct Matrix<'a> {
    pub first: &'a HostTensor,
    pub up: Option<&'a HostTensor>,
}

/// What a kernel needs to know of a [`Matrix`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub dtype: DType,
    pub outputs: usize,
    pub cols: usize,
    pub gated: bool,
}

impl Shape {
    pub fn panels(self) -> usize {
        self.outputs.div_ceil(if self.gated { PANEL_PAIRS } else { PANEL_ROWS })
    }

    pub fn panel_bytes(self) -> usize {
        let unit = Unit::of(self.dtype);
        self.cols.div_ceil(unit.values) * unit.panel_chunks() * CHUNK_BYTES
    }

    pub fn bytes(self) -> usize {
        self.panels() * self.panel_bytes()
    }
}

impl<'a> Matrix<'a> {
    pub fn plain(first: &'a HostTensor) -> Self {
        Self { first, up: None }
    }

    pub fn shape(self) -> Shape {
        Shape {
            dtype: self.first.dtype(),
            outputs: self.first.rows(),
            cols: self.first.cols(),
            gated: self.up.is_some(),
        }
    }

    /// Fills `packed` with one panel. Rows and columns past the matrix's are zero.
    pub fn pack_panel(self, panel: usize, packed: &mut Vec<u8>) {
        let shape = self.shape();
        let (dtype, unit) = (shape.dtype, Unit::of(shape.dtype));
        let source_bytes = unit.values / dtype.block_len() * dtype.block_bytes();
        packed.clear();
        packed.resize(shape.panel_bytes(), 0);
        for lane in 0..PANEL_ROWS {
            let (tensor, row) = match self.up {
                None => (self.first, panel * PANEL_ROWS + lane),
                Some(up) => {
                    (if lane < PANEL_PAIRS { self.first } else { up }, panel * PANEL_PAIRS + lane % PANEL_PAIRS)
                }
            };
            if row >= shape.outputs {
                continue;
            }
            let targets = packed.chunks_exact_mut(unit.panel_chunks() * CHUNK_BYTES);
            for (source, target) in tensor.row(row).chunks(source_bytes).zip(targets) {
                let mut arranged = [0; 17 * CHUNK_BYTES];
                arrange(dtype, source, &mut arranged);
                let (chunks, tail) = arranged.split_at(unit.chunks * CHUNK_BYTES);
                let (chunk_targets, tail_targets) = target.split_at_mut(unit.chunks * PANEL_ROWS * CHUNK_BYTES);
                interleave::<CHUNK_BYTES>(chunks, chunk_targets, lane);
                interleave::<4>(tail, tail_targets, lane);
            }
        }
    }
}

fn interleave<const SIZE: usize>(source: &[u8], target: &mut [u8], lane: usize) {
    for (piece, lanes) in source.as_chunks::<SIZE>().0.iter().zip(target.as_chunks_mut().0.chunks_exact_mut(PANEL_ROWS))
    {
        lanes[lane] = *piece;
    }
}

/// Orders a unit's bytes so that its codes fall on chunks.
fn arrange(dtype: DType, source: &[u8], arranged: &mut [u8]) {
    match dtype {
        // The eight scales, then any high bits, then the codes.
        DType::Q8_0 => gather::<34, 0, 32>(source, arranged),
        DType::Q4_0 => gather::<18, 0, 16>(source, arranged),
        DType::Q5_0 => gather::<22, 4, 16>(source, arranged),
        DType::IQ4XS => {
            arranged[..128].copy_from_slice(&source[8..]);
            arranged[128..136].copy_from_slice(&source[..8]);
        }
        _ => arranged[..source.len()].copy_from_slice(source),
    }
}

fn gather<const BLOCK: usize, const HIGH: usize, const CODES: usize>(source: &[u8], arranged: &mut [u8]) {
    for (index, block) in source.as_chunks::<BLOCK>().0.iter().enumerate() {
        arranged[2 * index..][..2].copy_from_slice(&block[..2]);
        arranged[16 + HIGH * index..][..HIGH].copy_from_slice(&block[2..2 + HIGH]);
        arranged[16 + HIGH * 8 + CODES * index..][..CODES].copy_from_slice(&block[2 + HIGH..]);
    }
}
