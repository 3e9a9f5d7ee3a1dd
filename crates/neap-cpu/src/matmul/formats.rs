//! Unpacks 256 weights of each quantised type, straight from the file's layout, into eight vectors.
//!
//! The bytes are transposed so that a lane holds weights with one scale in every vector of a *group*. A group's
//! products then add up as integers, and are scaled once. Inputs are stored in the same order, by [`Format::ORDER`].

use bytemuck::{cast, pod_read_unaligned};
use neap_quant::{DType, IQ4_VALUES};

use crate::simd::{F8, Floats, Ints, ZERO_BYTE};

/// The weights that are unpacked at once.
pub(super) const SPAN: usize = 256;

/// A weight is `scale * (quant - OFFSET) - min`, with its group's scale and min for its lane.
pub(super) struct Unpacked<S: Ints> {
    pub(super) quants: [S::I; 8],
    pub(super) scales: [F8<S>; 2],
    pub(super) mins: [F8<S>; 2],
}

pub(super) trait Format {
    const TYPE: DType;
    /// For each vector and lane, which four consecutive weights it holds.
    const ORDER: [[u8; 8]; 8];
    /// The eight vectors are one group or two. Less the offset, a group's products must fit [`Ints::dot`].
    const GROUPS: usize = 1;
    /// 128 stands for quants that are signed bytes already.
    const OFFSET: u8 = 0;
    const HAS_MINS: bool = false;

    const SIGNED: bool = Self::OFFSET == 128;
    const BYTES: usize = SPAN / Self::TYPE.block_len() * Self::TYPE.block_bytes();

    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S>;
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

/// A constant array of eight, from each index.
macro_rules! eight {
    (|$index:ident| $element:expr) => {
        eight!(|$index| $element, 0 1 2 3 4 5 6 7)
    };
    (|$index:ident| $element:expr, $($value:literal)*) => {
        [$({ let $index = $value; $element }),*]
    };
}

/// Lane `j` is the `j`th block of 32.
const BY_BLOCK: [[u8; 8]; 8] = eight!(|vector| eight!(|lane| 8 * lane + vector));

/// Each group is 128 weights, and a lane is one of their [`SIXTEENS`].
const BY_SIXTEEN: [[u8; 8]; 8] = eight!(|vector| eight!(|lane| vector / 4 * 32 + 4 * SIXTEENS[lane] + vector % 4));
const SIXTEENS: [u8; 8] = [0, 2, 4, 6, 1, 3, 5, 7];

/// A lane is one of [`PAIRED`]. The high lanes are 16 weights out of step with the low ones, which lets half of the
/// vectors come from plain loads.
const BY_PAIR: [[u8; 8]; 8] = eight!(|vector| eight!(|lane| 8 * PAIRED[lane] + (vector ^ (lane as u8 & 4) ^ 4)));
const PAIRED: [u8; 8] = [0, 1, 4, 5, 2, 3, 6, 7];

impl<S: Ints> Unpacked<S> {
    #[inline(always)]
    fn new(quants: [S::I; 8], scale: F8<S>, min: F8<S>) -> Self {
        Self { quants, scales: [scale; 2], mins: [min; 2] }
    }
}

/// The `mask` bits of each byte, after shifting each lane right.
#[inline(always)]
fn bits<S: Ints>(s: S, vector: S::I, shifts: [u32; 8], mask: u8) -> S::I {
    s.and(s.shift_right(vector, shifts), s.splat_byte(mask))
}

#[inline(always)]
fn join<T: Copy>([a, b, c, d]: [T; 4], [e, f, g, h]: [T; 4]) -> [T; 8] {
    [a, b, c, d, e, f, g, h]
}

/// The first 16 of `bytes`, in both halves.
#[inline(always)]
fn both_halves<S: Ints>(s: S, bytes: &[u8]) -> S::I {
    s.load_halves(bytes, bytes)
}

/// 16 bytes from each of eight blocks that are `stride` apart, with a block in each lane.
#[inline(always)]
fn lanes_of_blocks<S: Ints>(s: S, bytes: &[u8], stride: usize) -> [S::I; 4] {
    let mut rows = [s.splat_byte(0); 4];
    for (block, row) in rows.iter_mut().enumerate() {
        *row = s.load_halves(&bytes[block * stride..], &bytes[(block + 4) * stride..]);
    }
    s.transpose(rows)
}

/// Eight blocks of 32 nibbles, each with its first 16 in the low bits, in the order [`BY_BLOCK`].
#[inline(always)]
fn nibbles_of_blocks<S: Ints>(s: S, bytes: &[u8], stride: usize) -> [S::I; 8] {
    let packed = lanes_of_blocks(s, bytes, stride);
    eight!(|vector| bits(s, packed[vector % 4], [vector as u32 / 4 * 4; 8], 0x0F))
}

/// The f16 that starts each of eight blocks.
#[inline(always)]
fn scales_of_blocks<S: Ints>(s: S, bytes: &[u8], stride: usize) -> F8<S> {
    let halves: [u16; 8] = eight!(|block| pod_read_unaligned(&bytes[block * stride..][..2]));
    s.floats().widen_f16(&cast(halves))
}

/// `scale` times the unsigned bytes of `table` at `first + indices`.
#[inline(always)]
fn scaled_bytes<S: Ints>(s: S, table: S::I, first: u8, indices: [u8; 8], scale: F8<S>) -> F8<S> {
    let indices: [[u8; 4]; 8] = eight!(|lane| [first + indices[lane], ZERO_BYTE, ZERO_BYTE, ZERO_BYTE]);
    s.floats().mul(s.to_floats(s.look_up(table, cast(indices))), scale)
}

/// `scale` times 16 signed bytes, for the two groups of [`BY_SIXTEEN`].
#[inline(always)]
fn scaled_signed_sixteens<S: Ints>(s: S, bytes: &[u8], scale: F8<S>) -> [F8<S>; 2] {
    // A byte at the top of a lane keeps its sign, and is 2²⁴ times too large.
    let (f, table) = (s.floats(), both_halves(s, bytes));
    let mut scales = [f.mul(scale, f.splat(1.0 / (1 << 24) as f32)); 2];
    for (group, scale) in scales.iter_mut().enumerate() {
        let indices: [[u8; 4]; 8] = eight!(|lane| [ZERO_BYTE, ZERO_BYTE, ZERO_BYTE, 8 * group as u8 + SIXTEENS[lane]]);
        *scale = f.mul(s.to_floats(s.look_up(table, cast(indices))), *scale);
    }
    scales
}

/// The f16 that ends `bytes`, in every lane.
#[inline(always)]
fn last_f16<S: Ints>(s: S, bytes: &[u8]) -> F8<S> {
    s.splat_f16_pair(&bytes[bytes.len() - 4..])[1]
}

pub(super) struct Q8_0;

impl Format for Q8_0 {
    const TYPE: DType = DType::Q8_0;
    const ORDER: [[u8; 8]; 8] = BY_BLOCK;
    const OFFSET: u8 = 128;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let quants = join(lanes_of_blocks(s, &bytes[2..], 34), lanes_of_blocks(s, &bytes[18..], 34));
        Unpacked::new(quants, scales_of_blocks(s, bytes, 34), s.floats().splat(0.0))
    }
}

pub(super) struct Q4_0;

impl Format for Q4_0 {
    const TYPE: DType = DType::Q4_0;
    const ORDER: [[u8; 8]; 8] = BY_BLOCK;
    const OFFSET: u8 = 8;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        Unpacked::new(nibbles_of_blocks(s, &bytes[2..], 18), scales_of_blocks(s, bytes, 18), s.floats().splat(0.0))
    }
}

pub(super) struct Q5_0;

impl Format for Q5_0 {
    const TYPE: DType = DType::Q5_0;
    const ORDER: [[u8; 8]; 8] = BY_BLOCK;
    const OFFSET: u8 = 16;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let mut quants = nibbles_of_blocks(s, &bytes[6..], 22);
        let fifth_bits = s.lanes(eight!(|block| pod_read_unaligned(&bytes[22 * block + 2..][..4])));
        let first_byte_of_lane = s.lanes(eight!(|lane| lane % 4 * 0x0404_0404));
        let sixteen_unless_zero = both_halves(s, &[0, 16, 16, 0, 16, 0, 0, 0, 16, 0, 0, 0, 0, 0, 0, 0]);
        for (vector, quants) in quants.iter_mut().enumerate() {
            let copies = s.look_up(s.shift_right(fifth_bits, [4 * vector as u32; 8]), first_byte_of_lane);
            *quants = s.or(*quants, s.look_up(sixteen_unless_zero, s.and(copies, s.lanes([0x0804_0201; 8]))));
        }
        Unpacked::new(quants, scales_of_blocks(s, bytes, 22), s.floats().splat(0.0))
    }
}

pub(super) struct IQ4XS;

impl Format for IQ4XS {
    const TYPE: DType = DType::IQ4XS;
    const ORDER: [[u8; 8]; 8] = BY_BLOCK;
    const OFFSET: u8 = 128;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let (f, nibbles) = (s.floats(), nibbles_of_blocks(s, &bytes[8..], 16));
        let values = both_halves(s, bytemuck::cast_slice(&IQ4_VALUES));
        let [first, second]: [u32; 2] = pod_read_unaligned(&bytes[..8]);
        let low = s.and(s.shift_right(s.lanes([second; 8]), eight!(|lane| 4 * lane)), s.lanes([0x0F; 8]));
        let high = s.and(s.shift_right(s.lanes([first; 8]), eight!(|lane| 12 + 2 * lane)), s.lanes([0x30; 8]));
        let scale = f.mul(f.sub(s.to_floats(s.or(low, high)), f.splat(32.0)), s.splat_f16_pair(bytes)[0]);
        Unpacked::new(eight!(|vector| s.look_up(values, nibbles[vector])), scale, f.splat(0.0))
    }
}

/// The 16-byte header and 128 bytes of nibbles that Q4_K and Q5_K share, in the order [`BY_PAIR`].
#[inline(always)]
fn unpack_paired<S: Ints>(s: S, header: &[u8], nibbles: &[u8]) -> Unpacked<S> {
    // Each 32 bytes hold two blocks, one in the low nibbles and one in the high.
    let inner = s.spread(s.load(&nibbles[16..]), s.load(&nibbles[80..]));
    let outer = s.spread(s.load_halves(nibbles, &nibbles[48..]), s.load_halves(&nibbles[64..], &nibbles[112..]));
    let packed = join(inner, outer);
    let quants = eight!(|vector| bits(s, packed[vector], [0, 4, 0, 4, 0, 4, 0, 4], 0x0F));

    // Eight scales and eight mins of six bits each, made into bytes four at a time.
    let words = both_halves(s, header);
    let pick = |words: [u32; 4]| eight!(|lane| words[lane % 4] * 0x0404_0404 + 0x0302_0100);
    let low = s.shift_right(s.look_up(words, s.lanes(pick([1, 3, 2, 3]))), [0, 0, 0, 4, 0, 0, 0, 4]);
    let high = s.shift_right(s.look_up(words, s.lanes(pick([1, 1, 2, 2]))), [2; 8]);
    let low = s.and(low, s.lanes(eight!(|lane| [0x3F3F_3F3F, 0x0F0F_0F0F][lane % 2])));
    let sixes = s.or(low, s.and(high, s.lanes(eight!(|lane| [0, 0x3030_3030][lane % 2]))));
    let [scale, min] = s.splat_f16_pair(header);
    Unpacked::new(quants, scaled_bytes(s, sixes, 0, PAIRED, scale), scaled_bytes(s, sixes, 8, PAIRED, min))
}

pub(super) struct Q4K;

impl Format for Q4K {
    const TYPE: DType = DType::Q4K;
    const ORDER: [[u8; 8]; 8] = BY_PAIR;
    const HAS_MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        unpack_paired(s, bytes, &bytes[16..])
    }
}

pub(super) struct Q5K;

impl Format for Q5K {
    const TYPE: DType = DType::Q5K;
    const ORDER: [[u8; 8]; 8] = BY_PAIR;
    /// The file has no offset. Centring the quants keeps their sums within 16 bits, and the mins make up for it.
    const OFFSET: u8 = 16;
    const HAS_MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let Unpacked { quants, scales: [scale, _], mins: [min, _] } = unpack_paired(s, bytes, &bytes[48..]);
        let (inner, outer) = (s.load_halves(&bytes[32..], &bytes[16..]), s.load(&bytes[16..]));
        let high = join(s.spread(inner, inner), s.spread(outer, outer));
        let block = eight!(|lane| u32::from(PAIRED[lane]));
        let quants = eight!(|vector| s.or(quants[vector], s.shift_left(bits(s, high[vector], block, 1), 4)));
        Unpacked::new(quants, scale, s.floats().mul_add(scale, s.floats().splat(-16.0), min))
    }
}

pub(super) struct Q6K;

impl Format for Q6K {
    const TYPE: DType = DType::Q6K;
    const ORDER: [[u8; 8]; 8] = BY_SIXTEEN;
    const GROUPS: usize = 2;
    const OFFSET: u8 = 32;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let mut groups = [[s.splat_byte(0); 4]; 2];
        for (group, quants) in groups.iter_mut().enumerate() {
            let (first, second) = (s.load(&bytes[64 * group..]), s.load(&bytes[64 * group + 32..]));
            let (high, mask) = (s.load(&bytes[128 + 32 * group..]), s.splat_byte(0x30));
            *quants = s.transpose([
                s.or(bits(s, first, [0; 8], 0x0F), s.and(s.shift_left(high, 4), mask)),
                s.or(bits(s, second, [0; 8], 0x0F), s.and(s.shift_left(high, 2), mask)),
                s.or(bits(s, first, [4; 8], 0x0F), s.and(high, mask)),
                s.or(bits(s, second, [4; 8], 0x0F), bits(s, high, [2; 8], 0x30)),
            ]);
        }
        let scales = scaled_signed_sixteens(s, &bytes[192..], last_f16(s, bytes));
        Unpacked { quants: join(groups[0], groups[1]), scales, mins: [s.floats().splat(0.0); 2] }
    }
}

/// 64 bytes of 2-bit quants, in the order [`BY_SIXTEEN`].
#[inline(always)]
fn two_bit_quants<S: Ints>(s: S, bytes: &[u8]) -> [S::I; 8] {
    let (first, second) = (s.load(bytes), s.load(&bytes[32..]));
    let packed = join(s.spread(first, first), s.spread(second, second));
    eight!(|vector| bits(s, packed[vector], [0, 2, 4, 6, 0, 2, 4, 6], 3))
}

pub(super) struct Q2K;

impl Format for Q2K {
    const TYPE: DType = DType::Q2K;
    const ORDER: [[u8; 8]; 8] = BY_SIXTEEN;
    const GROUPS: usize = 2;
    const HAS_MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let ([scale, min], pairs) = (s.splat_f16_pair(&bytes[80..]), both_halves(s, bytes));
        let (scales, mins) = (bits(s, pairs, [0; 8], 0x0F), bits(s, pairs, [4; 8], 0x0F));
        Unpacked {
            quants: two_bit_quants(s, &bytes[16..]),
            scales: [scaled_bytes(s, scales, 0, SIXTEENS, scale), scaled_bytes(s, scales, 8, SIXTEENS, scale)],
            mins: [scaled_bytes(s, mins, 0, SIXTEENS, min), scaled_bytes(s, mins, 8, SIXTEENS, min)],
        }
    }
}

pub(super) struct Q3K;

impl Format for Q3K {
    const TYPE: DType = DType::Q3K;
    const ORDER: [[u8; 8]; 8] = BY_SIXTEEN;
    const GROUPS: usize = 2;
    const OFFSET: u8 = 4;

    #[inline(always)]
    fn unpack<S: Ints>(s: S, bytes: &[u8]) -> Unpacked<S> {
        let (f, mut quants, high) = (s.floats(), two_bit_quants(s, &bytes[32..]), s.load(bytes));
        let high = s.spread(high, high);
        for (vector, quants) in quants.iter_mut().enumerate() {
            let third_bit = bits(s, high[vector % 4], eight!(|lane| vector as u32 / 4 * 4 + lane % 4), 1);
            *quants = s.or(*quants, s.shift_left(third_bit, 2));
        }
        // Sixteen scales of six bits, less 32.
        let [a, b, c]: [u32; 3] = pod_read_unaligned(&bytes[96..108]);
        let low = bits(s, s.lanes([a, b, a, b, a, b, a, b]), [0, 0, 4, 4, 0, 0, 4, 4], 0x0F);
        let sixes = s.or(low, s.shift_left(bits(s, s.lanes([c; 8]), [0, 2, 4, 6, 0, 2, 4, 6], 3), 4));
        let scale = last_f16(s, bytes);
        let mut scales = [scaled_bytes(s, sixes, 0, SIXTEENS, scale), scaled_bytes(s, sixes, 8, SIXTEENS, scale)];
        for scaled in &mut scales {
            *scaled = f.mul_add(scale, f.splat(-32.0), *scaled);
        }
        Unpacked { quants, scales, mins: [f.splat(0.0); 2] }
    }
}
