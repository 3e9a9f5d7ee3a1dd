//! Random numbers as a function of where they are used, so that batching and scheduling can't change a draw.

/// What a number decides. Each use has a stream of its own.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Token,
    Position,
}

/// A number in `[0, 1)`.
pub(crate) fn uniform(seed: u64, stream: Stream, position: usize, step: usize, attempt: usize) -> f32 {
    let key = [stream as usize, position, step, attempt];
    let bits = key.into_iter().fold(mix(seed), |state, part| mix(state ^ part as u64));
    (bits >> (u64::BITS - f32::MANTISSA_DIGITS)) as f32 / (1u32 << f32::MANTISSA_DIGITS) as f32
}

/// One step of SplitMix64. It is spelt out because a seed's answer must not change with a dependency's version.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
