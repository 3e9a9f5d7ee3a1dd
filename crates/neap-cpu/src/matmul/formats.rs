//! Unpacks each quantised type, straight from the file's layout, for the integer kernel.
//!
//! Eight rows of a matrix are transposed so that each lane is a row. A vector then holds four consecutive weights of
//! every row, and products add up within lanes from the first column to the last.

use bytemuck::{Pod, Zeroable, cast};
use neap_ir::Precision;
use neap_quant::{DType, IQ4_VALUES};

use super::lanes::Rows;
use crate::simd::{Floats, Ints, ZERO_BYTE};

/// The columns that are unpacked at once.
pub(super) const SPAN: usize = 256;

type Vector = [u32; 8];

/// One span of eight rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Unpacked {
    pub(super) quants: [Vector; SPAN / 4],
    /// Each group's scale: an f32 in a type with blocks of 32, and otherwise an integer multiplier.
    pub(super) scales: [Vector; 16],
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

    fn unpack<S: Ints>(s: S, rows: Rows<'_>, out: &mut Unpacked);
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
fn table<S: Ints>(s: S, entries: &[u8]) -> S::I {
    s.load_halves(entries, entries)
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
fn set_mins<S: Ints>(s: S, words: &[S::I], out: &mut Unpacked) {
    for (&words, pairs) in words.iter().zip(out.mins.as_chunks_mut().0) {
        *pairs = [
            cast(pick_bytes(s, words, [0, ZERO_BYTE, 1, ZERO_BYTE])),
            cast(pick_bytes(s, words, [2, ZERO_BYTE, 3, ZERO_BYTE])),
        ];
    }
}

/// Stores bytes, four to a word, as the scales of `copies` groups each.
#[inline(always)]
fn set_scales<S: Ints>(s: S, words: &[S::I], signed: bool, copies: usize, out: &mut Unpacked) {
    for (&words, scales) in words.iter().zip(out.scales.chunks_exact_mut(4 * copies)) {
        for (index, scale) in scales.iter_mut().enumerate() {
            *scale = cast(s.byte_multipliers(words, (index / copies) as u8, signed));
        }
    }
}

/// The 16-byte header of Q4_K and Q5_K: two f16s, and eight scales and mins of six bits.
#[inline(always)]
fn six_bit_header<S: Ints>(s: S, rows: Rows<'_>, copies: usize, out: &mut Unpacked) {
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

/// Declares a type's [`Format`].
macro_rules! declare {
    ($name:ident { $($(#[$doc:meta])* $constant:ident: $type:ty = $value:expr),* } |$s:ident, $rows:ident, $out:ident| $body:block) => {
        pub(super) struct $name;

        impl Format for $name {
            const TYPE: DType = DType::$name;
            $($(#[$doc])* const $constant: $type = $value;)*

            #[inline(always)]
            fn unpack<S: Ints>($s: S, $rows: Rows<'_>, $out: &mut Unpacked) $body
        }
    };
}

declare!(
    Q8_0 { GROUP: usize = 32, OFFSET: u8 = 128 } | s,
    rows,
    out | {
        for (block, quants) in out.quants.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            out.scales[block] = cast(s.widen_f16_pairs(rows.words(s, 34 * block)[0])[0]);
            *quants = cast([rows.words(s, 34 * block + 2), rows.words(s, 34 * block + 18)]);
        }
    }
);

declare!(
    Q4_0 { GROUP: usize = 32, OFFSET: u8 = 8 } | s,
    rows,
    out | {
        for (block, quants) in out.quants.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            out.scales[block] = cast(s.widen_f16_pairs(rows.words(s, 18 * block)[0])[0]);
            let packed = rows.words(s, 18 * block + 2);
            for (word, quants) in quants.iter_mut().enumerate() {
                *quants = cast(nibbles(s, packed[word % 4], word / 4));
            }
        }
    }
);

declare!(
    Q5_0 { GROUP: usize = 32, OFFSET: u8 = 16 } | s,
    rows,
    out | {
        let sixteen_unless_zero = table(s, &[0, 16, 16, 0, 16, 0, 0, 0, 16, 0, 0, 0, 0, 0, 0, 0]);
        for (block, quants) in out.quants.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            out.scales[block] = cast(s.widen_f16_pairs(rows.words(s, 22 * block)[0])[0]);
            let (fifth_bits, packed) = (rows.words(s, 22 * block + 2)[0], rows.words(s, 22 * block + 6));
            unrolled!(word in [0, 1, 2, 3, 4, 5, 6, 7] {
                let copies = pick_bytes(s, s.shift_right(fifth_bits, 4 * word as u32), [0; 4]);
                let high = s.look_up(sixteen_unless_zero, s.and(copies, s.splat(0x0804_0201)));
                quants[word] = cast(s.or(nibbles(s, packed[word % 4], word / 4), high));
            });
        }
    }
);

declare!(
    IQ4XS { GROUP: usize = 32, OFFSET: u8 = 128 } | s,
    rows,
    out | {
        let (f, values, [first, second, ..]) =
            (s.floats(), table(s, bytemuck::cast_slice(&IQ4_VALUES)), rows.words(s, 0));
        let unit = s.widen_f16_pairs(first)[0];
        for (block, quants) in out.quants.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let low = s.and(s.shift_right(second, 4 * block as u32), s.splat(0x0F));
            let high = s.and(s.shift_right(first, 12 + 2 * block as u32), s.splat(0x30));
            out.scales[block] = cast(f.mul(f.sub(s.to_floats(s.or(low, high)), f.splat(32.0)), unit));
            let packed = rows.words(s, 8 + 16 * block);
            for (word, quants) in quants.iter_mut().enumerate() {
                *quants = cast(s.look_up(values, nibbles(s, packed[word % 4], word / 4)));
            }
        }
    }
);

declare!(
    Q4K { GROUP: usize = 32, MINS: usize = 8 } | s,
    rows,
    out | {
        six_bit_header(s, rows, 1, out);
        for (pair, quants) in out.quants.as_chunks_mut::<16>().0.iter_mut().enumerate() {
            unrolled!(side in [0, 1] {
                for (word, packed) in rows.words(s, 16 + 32 * pair + 16 * side).into_iter().enumerate() {
                    quants[4 * side + word] = cast(nibbles(s, packed, 0));
                    quants[8 + 4 * side + word] = cast(nibbles(s, packed, 1));
                }
            });
        }
    }
);

// A scale covers 32 weights, but only 16 of five bits fit a dot.
declare!(
    Q5K { GROUP: usize = 16, MINS: usize = 8 } | s,
    rows,
    out | {
        six_bit_header(s, rows, 2, out);
        for side in 0..2 {
            let high = rows.words(s, 16 + 16 * side);
            unrolled!(pair in [0, 1, 2, 3] {
                for (word, packed) in rows.words(s, 48 + 32 * pair + 16 * side).into_iter().enumerate() {
                    for half in 0..2 {
                        let quants = s.or(nibbles(s, packed, half), bits(s, high[word], 2 * pair + half, 4, 0x10));
                        out.quants[pair * 16 + half * 8 + side * 4 + word] = cast(quants);
                    }
                }
            });
        }
    }
);

declare!(
    Q6K { GROUP: usize = 16, OFFSET: u8 = 32 } | s,
    rows,
    out | {
        out.units[0] = cast(s.widen_f16_pairs(rows.words(s, 194)[3])[1]);
        set_scales(s, &rows.words(s, 192), true, 1, out);
        for (part, quants) in out.quants.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            unrolled!(side in [0, 1] {
                let high = rows.words(s, 128 + 32 * part + 16 * side);
                unrolled!(pair in [0, 1] {
                    for (word, packed) in rows.words(s, 64 * part + 32 * pair + 16 * side).into_iter().enumerate() {
                        for half in 0..2 {
                            let (block, low) = (2 * half + pair, nibbles(s, packed, half));
                            quants[8 * block + 4 * side + word] = cast(s.or(low, bits(s, high[word], 2 * block, 4, 0x30)));
                        }
                    }
                });
            });
        }
    }
);

declare!(
    Q2K { GROUP: usize = 16, MINS: usize = 16 } | s,
    rows,
    out | {
        out.units = cast(s.widen_f16_pairs(rows.words(s, 68)[3]));
        let [a, b, c, d] = rows.words(s, 0);
        set_scales(s, &[nibbles(s, a, 0), nibbles(s, b, 0), nibbles(s, c, 0), nibbles(s, d, 0)], false, 1, out);
        set_mins(s, &[nibbles(s, a, 1), nibbles(s, b, 1), nibbles(s, c, 1), nibbles(s, d, 1)], out);
        for part in 0..4 {
            for (word, packed) in rows.words(s, 16 + 16 * part).into_iter().enumerate() {
                for block in 0..4 {
                    out.quants[part / 2 * 32 + block * 8 + part % 2 * 4 + word] =
                        cast(bits(s, packed, 2 * block, 0, 3));
                }
            }
        }
    }
);

declare!(
    Q3K { GROUP: usize = 16, OFFSET: u8 = 4 } | s,
    rows,
    out | {
        out.units[0] = cast(s.widen_f16_pairs(rows.words(s, 94)[3])[1]);
        // A scale is six bits less 32, so its top two bits become the top four of a signed byte.
        let ([_, first, second, high], tops) =
            (rows.words(s, 92), table(s, &[0xE0, 0xF0, 0x00, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]));
        let mut scales = [first, second, first, second];
        for (word, scales) in scales.iter_mut().enumerate() {
            *scales = s.or(nibbles(s, *scales, word / 2), s.look_up(tops, bits(s, high, 2 * word, 0, 3)));
        }
        set_scales(s, &scales, true, 1, out);
        for side in 0..2 {
            let high = rows.words(s, 16 * side);
            unrolled!(half in [0, 1] {
                for (word, packed) in rows.words(s, 32 + 32 * half + 16 * side).into_iter().enumerate() {
                    for block in 0..4 {
                        let quants = s.or(bits(s, packed, 2 * block, 0, 3), bits(s, high[word], 4 * half + block, 2, 4));
                        out.quants[half * 32 + block * 8 + side * 4 + word] = cast(quants);
                    }
                }
            });
        }
    }
);
