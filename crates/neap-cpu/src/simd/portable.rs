//! Plain Rust, for any processor. It is also what the other instruction sets check themselves against.

use std::array::from_fn;

use bytemuck::{cast, pod_read_unaligned};
use half::f16;

use super::{Floats, Ints};

/// The token that needs no instructions. With 16 lanes, it stands in for AVX-512 in tests.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Portable<const LANES: usize = 8>;

macro_rules! lanewise {
    ($(fn $name:ident($($vector:ident),*) $lane:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($vector: Self::F),*) -> Self::F {
            from_fn(|i| {
                $(let $vector = $vector[i];)*
                $lane
            })
        }
    )*};
}

impl<const LANES: usize> Floats for Portable<LANES> {
    type F = [f32; LANES];
    type Halves = [[u8; 2]; LANES];
    type Singles = [[u8; 4]; LANES];

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanewise! {
        fn add(a, b) { a + b }
        fn sub(a, b) { a - b }
        fn mul(a, b) { a * b }
        fn div(a, b) { a / b }
        fn mul_add(a, b, c) { a * b + c }
        fn max(a, b) { if a > b { a } else { b } }
        fn if_less(a, b, then, otherwise) { if a < b { then } else { otherwise } }
        fn exponent_from_low_bits(a) { f32::from_bits(a.to_bits() << 23) }
    }

    fn splat(self, value: f32) -> Self::F {
        [value; LANES]
    }

    fn sum_lanes(self, a: Self::F) -> f32 {
        a.iter().sum()
    }

    fn max_lane(self, a: Self::F) -> f32 {
        a.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    fn widen_f16(self, halves: &Self::Halves) -> Self::F {
        halves.map(|half| f16::from_le_bytes(half).to_f32())
    }

    fn widen_bf16(self, halves: &Self::Halves) -> Self::F {
        halves.map(|[low, high]| f32::from_le_bytes([0, 0, low, high]))
    }
}

impl Ints for Portable {
    type I = [u32; 8];
    type Floats = Self;
    const ROWS: usize = 2;
    const NATIVE: bool = false;

    fn floats(self) -> Self {
        self
    }

    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        Floats::enter(self, kernel)
    }

    fn load_halves(self, low: &[u8], high: &[u8]) -> Self::I {
        cast([low, high].map(|half| pod_read_unaligned::<[u8; 16]>(&half[..16])))
    }

    fn add(self, a: Self::I, b: Self::I) -> Self::I {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    fn and(self, a: Self::I, b: Self::I) -> Self::I {
        from_fn(|i| a[i] & b[i])
    }

    fn or(self, a: Self::I, b: Self::I) -> Self::I {
        from_fn(|i| a[i] | b[i])
    }

    fn shift_left(self, a: Self::I, bits: u32) -> Self::I {
        a.map(|lane| lane << bits)
    }

    fn shift_right(self, a: Self::I, bits: u32) -> Self::I {
        a.map(|lane| lane >> bits)
    }

    fn look_up(self, table: Self::I, indices: Self::I) -> Self::I {
        let (table, indices): ([[u8; 16]; 2], [u8; 32]) = (cast(table), cast(indices));
        cast::<[u8; 32], _>(from_fn(|i| table[i / 16].get(usize::from(indices[i])).copied().unwrap_or(0)))
    }

    fn transpose(self, rows: [Self::I; 4]) -> [Self::I; 4] {
        from_fn(|row| from_fn(|lane| rows[lane % 4][lane / 4 * 4 + row]))
    }

    fn to_floats(self, a: Self::I) -> [f32; 8] {
        a.map(|lane| lane as i32 as f32)
    }

    fn widen_f16_pairs(self, a: Self::I) -> [[f32; 8]; 2] {
        [0, 16].map(|shift| a.map(|lane| f16::from_bits((lane >> shift) as u16).to_f32()))
    }

    fn dot(self, start: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I {
        dot(start, unsigned, signed, i32::from)
    }

    fn byte_multipliers(self, a: Self::I, byte: u8, _: bool) -> Self::I {
        a.map(|lane| (lane >> (8 * byte)) as i8 as u32)
    }

    fn scale_dot(self, dot: Self::I, multipliers: Self::I) -> Self::I {
        from_fn(|i| dot[i].wrapping_mul(multipliers[i]))
    }

    #[inline(always)]
    fn signed_dots<const WIDE: usize, const N: usize>(
        self,
        dots: &mut [[Self::I; WIDE]; N],
        weights: [Self::I; WIDE],
        inputs: [Self::I; N],
    ) {
        for (dots, inputs) in dots.iter_mut().zip(inputs) {
            for (sum, weights) in dots.iter_mut().zip(weights) {
                *sum = dot(*sum, weights, inputs, |byte| i32::from(byte as i8));
            }
        }
    }
}

#[inline(always)]
fn dot(start: [u32; 8], weights: [u32; 8], inputs: [u32; 8], widen: impl Fn(u8) -> i32) -> [u32; 8] {
    let (weights, inputs): ([u8; 32], [i8; 32]) = (cast(weights), cast(inputs));
    let products: [i32; 32] = from_fn(|i| widen(weights[i]) * i32::from(inputs[i]));
    from_fn(|lane| start[lane].wrapping_add_signed(products[4 * lane..][..4].iter().sum()))
}
