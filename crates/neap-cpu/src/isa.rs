//! Choosing an instruction set, and entering a kernel with its token.

use std::fmt;

#[cfg(target_arch = "aarch64")]
use crate::simd::neon::{Neon, NeonDot};
use crate::simd::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::simd::{
    avx2::{Avx2, Avx512Vnni, AvxVnni},
    avx512::Avx512,
};

/// A set of kernels that this processor can run.
#[derive(Debug, Clone, Copy)]
pub struct InstructionSet {
    name: &'static str,
    pub(crate) floats: FloatToken,
    pub(crate) ints: IntToken,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum FloatToken {
    Portable(Portable),
    #[cfg(test)]
    Wide(Portable<16>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum IntToken {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(AvxVnni),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512Vnni),
    #[cfg(target_arch = "aarch64")]
    NeonDot(NeonDot),
}

impl InstructionSet {
    /// The kernels in plain Rust, which run anywhere.
    pub const PORTABLE: Self =
        Self { name: "portable", floats: FloatToken::Portable(Portable), ints: IntToken::Portable(Portable) };

    /// AVX-512's width in plain Rust, so that any machine tests the kernels' logic at 16 lanes.
    #[cfg(test)]
    pub(crate) const WIDE: Self =
        Self { name: "portable, 16 lanes", floats: FloatToken::Wide(Portable), ..Self::PORTABLE };

    /// Every set that this processor has, the fastest first.
    pub fn available() -> Vec<Self> {
        let set = |name, floats: Option<_>, ints: Option<_>| Some(Self { name, floats: floats?, ints: ints? });
        let portable = Self::PORTABLE;
        #[cfg(target_arch = "x86_64")]
        let (avx2, avx512) = (Avx2::detect().map(FloatToken::Avx2), Avx512::detect().map(FloatToken::Avx512));
        #[cfg(target_arch = "aarch64")]
        let neon = Neon::detect().map(FloatToken::Neon);
        let sets = [
            #[cfg(target_arch = "x86_64")]
            set("AVX-512 VNNI", avx512, Avx512Vnni::detect().map(IntToken::Avx512Vnni)),
            #[cfg(target_arch = "x86_64")]
            set("AVX-512", avx512, Avx2::detect().map(IntToken::Avx2)),
            #[cfg(target_arch = "x86_64")]
            set("AVX-VNNI", avx2, AvxVnni::detect().map(IntToken::AvxVnni)),
            #[cfg(target_arch = "x86_64")]
            set("AVX2", avx2, Avx2::detect().map(IntToken::Avx2)),
            #[cfg(target_arch = "aarch64")]
            set("NEON dotprod", neon, NeonDot::detect().map(IntToken::NeonDot)),
            #[cfg(target_arch = "aarch64")]
            set("NEON", neon, Some(portable.ints)),
            set(portable.name, Some(portable.floats), Some(portable.ints)),
        ];
        sets.into_iter().flatten().collect()
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

/// Evaluates `$kernel` with `$s` bound to the set's float token, compiled once for each token.
macro_rules! with_floats {
    ($isa:expr, |$s:ident| $kernel:expr) => {
        $crate::isa::with_token!($isa.floats, FloatToken, Floats, |$s| $kernel,
            Portable: all(), Wide: test,
            Avx2: target_arch = "x86_64", Avx512: target_arch = "x86_64", Neon: target_arch = "aarch64")
    };
}

/// As [`with_floats`], for the integer token.
macro_rules! with_ints {
    ($isa:expr, |$s:ident| $kernel:expr) => {
        $crate::isa::with_token!($isa.ints, IntToken, Ints, |$s| $kernel,
            Portable: all(), Avx2: target_arch = "x86_64", AvxVnni: target_arch = "x86_64",
            Avx512Vnni: target_arch = "x86_64", NeonDot: target_arch = "aarch64")
    };
}

macro_rules! with_token {
    ($token:expr, $enum:ident, $trait:ident, |$s:ident| $kernel:expr, $($variant:ident: $condition:meta),*) => {
        match $token {$(
            #[cfg($condition)]
            $crate::isa::$enum::$variant($s) => $crate::simd::$trait::enter($s, #[inline(always)] || $kernel),
        )*}
    };
}

pub(crate) use {with_floats, with_ints, with_token};
