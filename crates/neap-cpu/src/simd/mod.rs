//! The vector operations that kernels are written in, once, for every instruction set.
//!
//! A value of an implementing type is a token: holding one proves that the processor has its instructions.
//! Code that is generic over a token must be `#[inline(always)]` up to the token's `enter`, which compiles it with
//! those instructions enabled.

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;

/// The most lanes that any [`Floats`] has.
pub(crate) const MAX_LANES: usize = 16;

/// Vectors of f32.
pub(crate) trait Floats: Copy {
    type F: Pod;
    /// The bytes of `LANES` 16-bit floats.
    type Halves: Pod;
    /// The bytes of `LANES` f32s, at any alignment.
    type Singles: Pod;
    const LANES: usize = size_of::<Self::F>() / 4;

    /// Runs `kernel` in a function of its own that has the instructions enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// Either operand where one is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `if a < b { then } else { otherwise }`.
    fn if_less(self, a: Self::F, b: Self::F, then: Self::F, otherwise: Self::F) -> Self::F;
    /// Shifts each lane's low bits into its exponent.
    fn exponent_from_low_bits(self, a: Self::F) -> Self::F;
    fn sum_lanes(self, a: Self::F) -> f32;
    fn max_lane(self, a: Self::F) -> f32;
    fn widen_f16(self, halves: &Self::Halves) -> Self::F;
    fn widen_bf16(self, halves: &Self::Halves) -> Self::F;

    /// Lane `i` is the sum of the lanes of `table[i][column]`.
    #[inline(always)]
    fn sum_each<const N: usize>(self, table: &[[Self::F; N]], column: usize) -> Self::F {
        let mut sums = [0.0; MAX_LANES];
        for (sum, row) in sums.iter_mut().zip(&table[..Self::LANES]) {
            *sum = self.sum_lanes(row[column]);
        }
        self.load(&sums)
    }

    /// Whether [`pair_mul_add`](Self::pair_mul_add) does more per second than `mul_add`. The three methods on pairs
    /// keep integers in a vector's bits.
    const FAST_PAIRS: bool = false;

    /// The low 16 bits of each lane of `a` and of `b`, side by side.
    #[inline(always)]
    fn pair(self, a: Self::F, b: Self::F) -> Self::F {
        map_bits([a, b], |[a, b]| a & 0xFFFF | b << 16)
    }

    /// Adds the two products of each lane's pairs of i16 to the i32 in `c`.
    #[inline(always)]
    fn pair_mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F {
        let product = |a: u32, b: u32| i32::from(a as i16) * i32::from(b as i16);
        map_bits([a, b, c], |[a, b, c]| c.wrapping_add_signed(product(a, b).wrapping_add(product(a >> 16, b >> 16))))
    }

    #[inline(always)]
    fn i32_to_f32(self, a: Self::F) -> Self::F {
        map_bits([a], |[a]| (a as i32 as f32).to_bits())
    }

    /// The first `LANES` of `values`.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::F {
        pod_read_unaligned(cast_slice(&values[..Self::LANES]))
    }

    #[inline(always)]
    fn store(self, vector: Self::F, values: &mut [f32]) {
        cast_slice_mut(&mut values[..Self::LANES]).copy_from_slice(bytemuck::bytes_of(&vector));
    }
}

#[inline(always)]
fn map_bits<F: Pod, const N: usize>(vectors: [F; N], lane: impl Fn([u32; N]) -> u32) -> F {
    let mut result = [F::zeroed()];
    for (index, bits) in cast_slice_mut(&mut result).iter_mut().enumerate() {
        *bits = lane(vectors.map(|vector| cast_slice(&[vector])[index]));
    }
    result[0]
}

/// Eight 32-bit lanes of integers, in two halves of four, beside eight of f32.
pub(crate) trait Ints: Copy {
    type I: Pod;
    type Floats: Floats;
    /// The input rows that a kernel takes at once: 2, 3 or 4.
    const ROWS: usize;
    /// Whether these are a processor's own vectors. Others get just one integer kernel, as each is slow to compile.
    const NATIVE: bool = true;

    fn floats(self) -> Self::Floats;
    /// As [`Floats::enter`].
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// The first 16 bytes of `low` and of `high`. It may be quicker where `low` has 32.
    fn load_halves(self, low: &[u8], high: &[u8]) -> Self::I;
    fn add(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, a: Self::I, bits: u32) -> Self::I;
    fn shift_right(self, a: Self::I, bits: u32) -> Self::I;
    /// Each byte of `indices` picks a byte from the same half of `table`. [`ZERO_BYTE`] picks zero.
    fn look_up(self, table: Self::I, indices: Self::I) -> Self::I;
    /// Transposes the 4 by 4 lanes of each half.
    fn transpose(self, rows: [Self::I; 4]) -> [Self::I; 4];
    fn to_floats(self, a: Self::I) -> F8<Self>;
    /// Each lane's low f16, and its high one.
    fn widen_f16_pairs(self, a: Self::I) -> [F8<Self>; 2];

    /// Adds to each lane of `dot` the products of its four bytes, `unsigned` by `signed`. The unsigned are below 128,
    /// or are [`SIGNED_EXCESS`](Self::SIGNED_EXCESS).
    ///
    /// A *dot* starts from zero and has the implementation's own form, which may be two wrapping 16-bit sums of two
    /// bytes each. Those sums must fit by the time that they are [scaled](Self::scale_dot).
    fn dot(self, dot: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I;
    /// A number below 2¹⁵ in the form that [`scale_dot`](Self::scale_dot) takes.
    #[inline(always)]
    fn multiplier(value: u16) -> u32 {
        value.into()
    }
    /// One signed byte of each lane, in that form. It may be quicker where no byte is `signed`.
    fn byte_multipliers(self, a: Self::I, byte: u8, signed: bool) -> Self::I;
    /// `dot * multipliers`, as plain i32.
    fn scale_dot(self, dot: Self::I, multipliers: Self::I) -> Self::I;

    /// Advances the [`dot`](Self::dot) of each of the inputs with each of the weights.
    #[inline(always)]
    fn dots<const WIDE: usize, const N: usize>(
        self,
        dots: &mut [[Self::I; WIDE]; N],
        weights: [Self::I; WIDE],
        inputs: [Self::I; N],
    ) {
        for (dots, inputs) in dots.iter_mut().zip(inputs) {
            for (dot, weights) in dots.iter_mut().zip(weights) {
                *dot = self.in_order(self.dot(*dot, weights, inputs));
            }
        }
    }

    /// As `dots`, for signed `weights` and `inputs` above -128, as plain i32. Each product is too large by
    /// [`SIGNED_EXCESS`](Self::SIGNED_EXCESS) times the input.
    fn signed_dots<const WIDE: usize, const N: usize>(
        self,
        dots: &mut [[Self::I; WIDE]; N],
        weights: [Self::I; WIDE],
        inputs: [Self::I; N],
    );
    const SIGNED_EXCESS: u8 = 0;

    /// Does nothing, but the compiler keeps the work that leads to such calls in the order that it was written.
    #[inline(always)]
    fn in_order(self, value: Self::I) -> Self::I {
        value
    }

    #[inline(always)]
    fn splat(self, lane: u32) -> Self::I {
        bytemuck::cast([lane; 8])
    }

    #[inline(always)]
    fn splat_byte(self, byte: u8) -> Self::I {
        bytemuck::cast([byte; 32])
    }
}

/// The float vector beside an [`Ints`].
pub(crate) type F8<S> = <<S as Ints>::Floats as Floats>::F;

/// The index for which [`Ints::look_up`] gives zero.
pub(crate) const ZERO_BYTE: u8 = 0x80;

/// Implements `enter` with the given target features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter_with {
    ($features:literal) => {
        #[inline(always)]
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            #[inline(never)]
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                // An aligned local aligns the whole frame, so that no spilled vector straddles two cache lines.
                std::hint::black_box(&mut std::mem::MaybeUninit::<$crate::buffer::Line>::uninit());
                kernel()
            }
            // SAFETY: the token proves that the processor has these features.
            unsafe { enabled(kernel) }
        }
    };
}

/// Implements token methods whose bodies are intrinsics that touch only registers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $output {
            // SAFETY: the token proves that the processor has these instructions, and they take no pointers.
            unsafe { $body }
        }
    )*};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use {enter_with, intrinsics};

/// Asks for the line at `address`, which need not be mapped, in the first-level cache if `NEAR` and else the second.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn prefetch<const NEAR: bool>(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes nothing that a program can read.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if NEAR { _mm_prefetch::<_MM_HINT_T0>(address as _) } else { _mm_prefetch::<_MM_HINT_T1>(address as _) }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        if NEAR {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        } else {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        }
    }
    let _ = address;
}

/// Asks for all of `value` in the first-level cache.
#[inline(always)]
pub(crate) fn prefetch_near<T: ?Sized>(value: &T) {
    lines(value).for_each(prefetch::<true>);
}

/// Asks for all of `value` in the first-level cache, to be written. A line that arrives for a read may come shared, and
/// its first write then waits as long again.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn prefetch_to_write<T: ?Sized>(value: &mut T) {
    for address in lines(value) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults and changes nothing that a program can read.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        }
        let _ = address;
    }
}

#[inline(always)]
fn lines<T: ?Sized>(value: &T) -> impl Iterator<Item = usize> + use<T> {
    let start = std::ptr::from_ref(value).addr();
    (0..size_of_val(value).div_ceil(crate::buffer::LINE)).map(move |line| start + line * crate::buffer::LINE)
}
