//! Unpacks each quantised type, straight from the file's layout, for the integer kernel.
//!
//! Eight spans of weights are transposed so that each lane is a span. A vector then holds a *word*, four consecutive
//! weights, of every span, and products add up within lanes from the first column to the last.

use bytemuck::{Pod, Zeroable, cast};
use neap_ir::Precision;
use neap_quant::{DType, IQ4_VALUES};

use super::lanes::Rows;
use crate::simd::{Floats, Ints, ZERO_BYTE};

/// The columns that are unpacked at once.
pub(super) const SPAN: usize = 256;

pub(super) type Vector = [u32; 8];

/// Eight spans.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Unpacked {
    pub(super) quants: [Vector; SPAN / 4],
    pub(super) scales: Scales,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Scales {
    /// Each group's scale: an f32 in a type with blocks of 32, and otherwise an integer multiplier.
    pub(super) groups: [Vector; 16],
    /// Integer mins, two to a lane.
    pub(super) mins: [Vector; 8],
    /// The f32s that integer scales and mins are multiplied by.
    pub(super) units: [Vector; 2],
}

/// A weight is `scale * (quant - OFFSET) - min`.
pub(super) trait Format {
    const TYPE: DType;
    /// The weights that are summed before they are scaled. Less the offset, their products must fit a dot.
    const GROUP: usize;
    /// 128 stands for quants that are signed bytes already.
    const OFFSET: u8 = 0;
    /// The mins in a span.
    const MINS: usize = 0;
    /// Whether scales are integers, so that a whole span adds up before it becomes a float.
    const WHOLE_SPANS: bool = matches!(Precision::Fast.input_block(Self::TYPE), Some(SPAN));

    const SIGNED: bool = Self::OFFSET == 128;
    const BYTES: usize = SPAN / Self::TYPE.block_len() * Self::TYPE.block_bytes();

    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales);

    /// Unpacks one of four sets of whole groups. Each word goes to `put` with its place in the span, in the terms of
    /// [`Sums::add`](super::integer::Sums::add).
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, put: impl FnMut(usize, usize, S::I));
}

/// Evaluates `$kernel` with `$format` naming the [`Format`] of a quantised type.
macro_rules! with_format {
    ($dtype:expr, $format:ident => $kernel:expr) => {
        with_format!($dtype, $format => $kernel, Q8_0 Q4_0 Q5_0 Q2K Q3K Q4K Q5K Q6K IQ4XS)
    };
    ($dtype:expr, $format:ident => $kernel:expr, $($name:ident)*) => {
        match $dtype {
            $(DType::$name => {
                type $format = $crate::matmul::formats::$name;
                $kernel
            })*
            DType::F32 | DType::F16 | DType::BF16 => unreachable!("only quantised types have integer kernels"),
        }
    };
}
pub(super) use with_format;

/// The `mask` bits of each byte, after moving bit `from` to bit `to`.
#[inline(always)]
fn bits<S: Ints>(s: S, words: S::I, from: usize, to: usize, mask: u8) -> S::I {
    let moved =
        if from >= to { s.shift_right(words, (from - to) as u32) } else { s.shift_left(words, (to - from) as u32) };
    s.and(moved, s.splat_byte(mask))
}

#[inline(always)]
fn nibbles<S: Ints>(s: S, words: S::I, which: usize) -> S::I {
    bits(s, words, 4 * which, 0, 0x0F)
}

#[inline(always)]
fn table<S: Ints>(entries: [u8; 16]) -> S::I {
    cast([entries; 2])
}

/// Each lane's `bytes`, in that order.
#[inline(always)]
fn pick_bytes<S: Ints>(s: S, words: S::I, bytes: [u8; 4]) -> S::I {
    let mut indices = [bytes; 8];
    for (lane, indices) in indices.iter_mut().enumerate() {
        for index in indices {
            *index = if *index == ZERO_BYTE { ZERO_BYTE } else { *index + lane as u8 % 4 * 4 };
        }
    }
    s.look_up(words, cast(indices))
}

/// Stores bytes, four to a word, as the mins.
#[inline(always)]
fn set_mins<S: Ints>(s: S, words: &[S::I], out: &mut Scales) {
    for (&words, pairs) in words.iter().zip(out.mins.as_chunks_mut().0) {
        *pairs = [
            cast(pick_bytes(s, words, [0, ZERO_BYTE, 1, ZERO_BYTE])),
            cast(pick_bytes(s, words, [2, ZERO_BYTE, 3, ZERO_BYTE])),
        ];
    }
}

/// Stores bytes, four to a word, as the scales of `copies` groups each.
#[inline(always)]
fn set_scales<S: Ints>(s: S, words: &[S::I], signed: bool, copies: usize, out: &mut Scales) {
    for (&words, scales) in words.iter().zip(out.groups.chunks_exact_mut(4 * copies)) {
        for (index, scale) in scales.iter_mut().enumerate() {
            *scale = cast(s.byte_multipliers(words, (index / copies) as u8, signed));
        }
    }
}

/// The 16-byte header of Q4_K and Q5_K: two f16s, and eight scales and mins of six bits.
#[inline(always)]
fn six_bit_header<S: Ints>(s: S, rows: Rows<'_>, copies: usize, out: &mut Scales) {
    let [units, scales, mins, rest] = rows.words(s, 0);
    out.units = cast(s.widen_f16_pairs(units));
    let scales = [bits(s, scales, 0, 0, 0x3F), s.or(nibbles(s, rest, 0), bits(s, scales, 6, 4, 0x30))];
    set_scales(s, &scales, false, copies, out);
    set_mins(s, &[bits(s, mins, 0, 0, 0x3F), s.or(nibbles(s, rest, 1), bits(s, mins, 6, 4, 0x30))], out);
}

/// Runs `$body` for each value, unrolled so that the values are constants.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {$({
        let $name: usize = $value;
        $body
    })*};
}
pub(super) use unrolled;

/// The f16 that starts each block of 32.
#[inline(always)]
fn block_scales<S: Ints, W: Format>(s: S, rows: Rows<'_>, out: &mut Scales) {
    for (block, scale) in out.groups[..8].iter_mut().enumerate() {
        *scale = cast(s.widen_f16_pairs(rows.words(s, W::BYTES / 8 * block)[0])[0]);
    }
}

pub(super) struct Q8_0;

impl Format for Q8_0 {
    const TYPE: DType = DType::Q8_0;
    const GROUP: usize = 32;
    const OFFSET: u8 = 128;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        block_scales::<S, Self>(s, rows, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        unrolled!(block in [0, 1] {
            unrolled!(side in [0, 1] {
                let words = rows.quants(s, 34 * (2 * quarter + block) + 2 + 16 * side);
                unrolled!(word in [0, 1, 2, 3] { put(16 * quarter, 8 * block + 4 * side + word, words[word]) });
            });
        });
    }
}

pub(super) struct Q4_0;

impl Format for Q4_0 {
    const TYPE: DType = DType::Q4_0;
    const GROUP: usize = 32;
    const OFFSET: u8 = 8;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        block_scales::<S, Self>(s, rows, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        unrolled!(block in [0, 1] {
            let packed = rows.quants(s, 18 * (2 * quarter + block) + 2);
            unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
                put(16 * quarter, 8 * block + word, nibbles(s, packed[word % 4], word / 4));
            });
        });
    }
}

pub(super) struct Q5_0;

impl Format for Q5_0 {
    const TYPE: DType = DType::Q5_0;
    const GROUP: usize = 32;
    const OFFSET: u8 = 16;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        block_scales::<S, Self>(s, rows, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        let sixteen_unless_zero = table::<S>([0, 16, 16, 0, 16, 0, 0, 0, 16, 0, 0, 0, 0, 0, 0, 0]);
        unrolled!(block in [0, 1] {
            let start = 22 * (2 * quarter + block);
            let (fifth_bits, packed) = (rows.words(s, start + 2)[0], rows.quants(s, start + 6));
            unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
                let copies = pick_bytes(s, s.shift_right(fifth_bits, 4 * word as u32), [0; 4]);
                let high = s.look_up(sixteen_unless_zero, s.and(copies, s.splat(0x0804_0201)));
                put(16 * quarter, 8 * block + word, s.or(nibbles(s, packed[word % 4], word / 4), high));
            });
        });
    }
}

pub(super) struct IQ4XS;

impl Format for IQ4XS {
    const TYPE: DType = DType::IQ4XS;
    const GROUP: usize = 32;
    const OFFSET: u8 = 128;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        let (f, [first, second, ..]) = (s.floats(), rows.words(s, 0));
        let unit = s.widen_f16_pairs(first)[0];
        for (block, scale) in out.groups[..8].iter_mut().enumerate() {
            let low = s.and(s.shift_right(second, 4 * block as u32), s.splat(0x0F));
            let high = s.and(s.shift_right(first, 12 + 2 * block as u32), s.splat(0x30));
            *scale = cast(f.mul(f.sub(s.to_floats(s.or(low, high)), f.splat(32.0)), unit));
        }
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        let values = table::<S>(cast(IQ4_VALUES));
        unrolled!(block in [0, 1] {
            let packed = rows.quants(s, 8 + 16 * (2 * quarter + block));
            unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
                put(16 * quarter, 8 * block + word, s.look_up(values, nibbles(s, packed[word % 4], word / 4)));
            });
        });
    }
}

pub(super) struct Q4K;

impl Format for Q4K {
    const TYPE: DType = DType::Q4K;
    const GROUP: usize = 32;
    const MINS: usize = 8;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        six_bit_header(s, rows, 1, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        unrolled!(side in [0, 1] {
            let packed = rows.quants(s, 16 + 32 * quarter + 16 * side);
            unrolled!(word in [0, 1, 2, 3] {
                put(16 * quarter, 4 * side + word, nibbles(s, packed[word], 0));
                put(16 * quarter, 8 + 4 * side + word, nibbles(s, packed[word], 1));
            });
        });
    }
}

/// A scale covers 32 weights, but only 16 of five bits fit a dot.
pub(super) struct Q5K;

impl Format for Q5K {
    const TYPE: DType = DType::Q5K;
    const GROUP: usize = 16;
    const MINS: usize = 8;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        six_bit_header(s, rows, 2, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        let (part, side) = (quarter / 2, quarter % 2);
        let mut high = rows.quants(s, 16 + 16 * side);
        for high in &mut high {
            *high = s.shift_right(*high, 4 * part as u32);
        }
        unrolled!(pair in [0, 1] {
            let packed = rows.quants(s, 48 + 64 * part + 32 * pair + 16 * side);
            unrolled!(block in [0, 1] {
                unrolled!(word in [0, 1, 2, 3] {
                    let quants = s.or(nibbles(s, packed[word], block), bits(s, high[word], 2 * pair + block, 4, 0x10));
                    put(32 * part + 4 * side, 16 * pair + 8 * block + word, quants);
                });
            });
        });
    }
}

pub(super) struct Q6K;

impl Format for Q6K {
    const TYPE: DType = DType::Q6K;
    const GROUP: usize = 16;
    const OFFSET: u8 = 32;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        out.units[0] = cast(s.widen_f16_pairs(rows.words(s, 194)[3])[1]);
        set_scales(s, &rows.words(s, 192), true, 1, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        let (part, side, high) = (quarter / 2, quarter % 2, rows.quants(s, 128 + 16 * quarter));
        unrolled!(pair in [0, 1] {
            let packed = rows.quants(s, 64 * part + 32 * pair + 16 * side);
            unrolled!(half in [0, 1] {
                unrolled!(word in [0, 1, 2, 3] {
                    let (block, low) = (2 * half + pair, nibbles(s, packed[word], half));
                    put(32 * part + 4 * side, 8 * block + word, s.or(low, bits(s, high[word], 2 * block, 4, 0x30)));
                });
            });
        });
    }
}

pub(super) struct Q2K;

impl Format for Q2K {
    const TYPE: DType = DType::Q2K;
    const GROUP: usize = 16;
    const MINS: usize = 16;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        out.units = cast(s.widen_f16_pairs(rows.words(s, 68)[3]));
        let [a, b, c, d] = rows.words(s, 0);
        set_scales(s, &[nibbles(s, a, 0), nibbles(s, b, 0), nibbles(s, c, 0), nibbles(s, d, 0)], false, 1, out);
        set_mins(s, &[nibbles(s, a, 1), nibbles(s, b, 1), nibbles(s, c, 1), nibbles(s, d, 1)], out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        let (part, side, packed) = (quarter / 2, quarter % 2, rows.quants(s, 16 + 16 * quarter));
        unrolled!(block in [0, 1, 2, 3] {
            unrolled!(word in [0, 1, 2, 3] {
                put(32 * part + 4 * side, 8 * block + word, bits(s, packed[word], 2 * block, 0, 3));
            });
        });
    }
}

pub(super) struct Q3K;

impl Format for Q3K {
    const TYPE: DType = DType::Q3K;
    const GROUP: usize = 16;
    const OFFSET: u8 = 4;

    #[inline(always)]
    fn scales<S: Ints>(s: S, rows: Rows<'_>, out: &mut Scales) {
        out.units[0] = cast(s.widen_f16_pairs(rows.words(s, 94)[3])[1]);
        // A scale is six bits less 32, so its top two bits become the top four of a signed byte.
        let ([_, first, second, high], tops) =
            (rows.words(s, 92), table::<S>([0xE0, 0xF0, 0x00, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]));
        let mut scales = [first, second, first, second];
        for (word, scales) in scales.iter_mut().enumerate() {
            *scales = s.or(nibbles(s, *scales, word / 2), s.look_up(tops, bits(s, high, 2 * word, 0, 3)));
        }
        set_scales(s, &scales, true, 1, out);
    }

    #[inline(always)]
    fn quarter<S: Ints>(s: S, rows: Rows<'_>, quarter: usize, mut put: impl FnMut(usize, usize, S::I)) {
        let (part, side) = (quarter / 2, quarter % 2);
        let (mut high, packed) = (rows.quants(s, 16 * side), rows.quants(s, 32 + 16 * quarter));
        for high in &mut high {
            *high = s.shift_right(*high, 4 * part as u32);
        }
        unrolled!(block in [0, 1, 2, 3] {
            unrolled!(word in [0, 1, 2, 3] {
                let quants = s.or(bits(s, packed[word], 2 * block, 0, 3), bits(s, high[word], block, 2, 4));
                put(32 * part + 4 * side, 8 * block + word, quants);
            });
        });
    }
}
