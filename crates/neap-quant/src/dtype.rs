//! The element types and their sizes.

use std::fmt;

use crate::{Error, Result};

/// The values that the 4-bit codes of [`DType::IQ4XS`] stand for.
pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// How a tensor's values are stored. Everything is little-endian, and `d` and `dmin` are f16.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an f32.
    BF16,
    /// `d`, 32 signed bytes: `d * code`.
    Q8_0,
    /// `d`, 32 nibbles: `d * (code - 8)`.
    Q4_0,
    /// `d`, 32 high bits, 32 nibbles: `d * (code - 16)`.
    Q5_0,
    /// 16 4-bit scales and minimums, 256 2-bit codes, `d`, `dmin`: `d * scale * code - dmin * min`.
    Q2K,
    /// 256 high bits, 256 2-bit codes, 16 6-bit scales, `d`: `d * (scale - 32) * (code - 4)`.
    Q3K,
    /// `d`, `dmin`, 8 6-bit scales and minimums, 256 nibbles: `d * scale * code - dmin * min`.
    Q4K,
    /// As [`Q4K`](Self::Q4K), with 256 high bits before the nibbles.
    Q5K,
    /// 256 nibbles, 256 pairs of high bits, 16 signed scales, `d`: `d * scale * (code - 32)`.
    Q6K,
    /// `d`, 8 6-bit scales, 256 nibbles: `d * (scale - 32) * IQ4_VALUES[code]`.
    IQ4XS,
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 12] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q5_0,
        Self::Q2K,
        Self::Q3K,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::IQ4XS,
    ];

    const fn facts(self) -> (&'static str, usize, usize) {
        match self {
            Self::F32 => ("F32", 1, 4),
            Self::F16 => ("F16", 1, 2),
            Self::BF16 => ("BF16", 1, 2),
            Self::Q8_0 => ("Q8_0", 32, 34),
            Self::Q4_0 => ("Q4_0", 32, 18),
            Self::Q5_0 => ("Q5_0", 32, 22),
            Self::Q2K => ("Q2_K", 256, 84),
            Self::Q3K => ("Q3_K", 256, 110),
            Self::Q4K => ("Q4_K", 256, 144),
            Self::Q5K => ("Q5_K", 256, 176),
            Self::Q6K => ("Q6_K", 256, 210),
            Self::IQ4XS => ("IQ4_XS", 256, 136),
        }
    }

    /// Values in a block: 1 for the float types.
    pub const fn block_len(self) -> usize {
        self.facts().1
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        self.facts().2
    }

    /// Whether values are stored as integer codes with shared scales.
    pub const fn is_quantised(self) -> bool {
        self.block_len() > 1
    }

    /// Bytes in a row of `cols` values, or `None` if that splits a block or overflows.
    pub const fn row_bytes(self, cols: usize) -> Option<usize> {
        if cols.is_multiple_of(self.block_len()) {
            (cols / self.block_len()).checked_mul(self.block_bytes())
        } else {
            None
        }
    }

    /// Bytes in a row-major tensor of this shape.
    pub fn tensor_bytes(self, shape: &[usize]) -> Result<usize> {
        let cols = shape.last().copied().unwrap_or(1);
        if !cols.is_multiple_of(self.block_len()) {
            return Err(Error::PartialBlock { dtype: self, cols });
        }
        // A zero dimension must not hide an overflow among the others, which views multiply without it.
        let bound = shape.iter().try_fold(size_of::<f32>(), |size, &dim| size.checked_mul(dim.max(1)));
        bound.ok_or_else(|| Error::TooLarge { shape: shape.to_vec() })?;
        Ok(shape.iter().product::<usize>() / self.block_len() * self.block_bytes())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().0)
    }
}
