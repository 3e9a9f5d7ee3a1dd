//! Compiles plain loops a second time for wider vectors, and picks at run time.
#![allow(unsafe_code)]

/// Runs `work`, which must be `#[inline(always)]` throughout to gain anything.
///
/// Rust neither fuses nor reorders float operations, so the result is the same on every machine.
#[inline(always)]
pub fn with_wide_vectors(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has AVX2, as just checked.
        return unsafe { avx2(work) };
    }
    work();
}
