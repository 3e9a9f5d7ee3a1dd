//! Checks an instruction set against the portable one before it is trusted, since some can't be run or emulated where
//! the tests run. Kernels are written once, in the operations of [`Floats`] and [`Ints`], so it is those that are
//! checked. It takes microseconds.

use bytemuck::{Pod, cast, cast_slice, pod_read_unaligned};

use crate::isa::{InstructionSet, with_floats, with_ints};
use crate::simd::portable::Portable;
use crate::simd::{Floats, Ints, ZERO_BYTE};

pub(crate) fn passes(isa: InstructionSet) -> bool {
    // The compiler must not work the answers out itself.
    let seed = std::hint::black_box(0x9E37_79B9);
    let floats = with_floats!(isa, |s| float_results(s, seed));
    let ints = with_ints!(isa, |s| integer_results(s, seed));
    let floats_agree = floats == float_results(Portable::<8>, seed) || floats == float_results(Portable::<16>, seed);
    floats_agree && ints == integer_results(Portable, seed)
}

fn random_bytes(mut state: u32) -> [u8; 512] {
    std::array::from_fn(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    })
}

#[inline(always)]
fn read<T: Pod>(bytes: &[u8]) -> T {
    pod_read_unaligned(&bytes[..size_of::<T>()])
}

/// The operands are small whole numbers, so that no result depends on fusing or on the order of a sum.
#[inline(always)]
fn float_results<S: Floats>(s: S, seed: u32) -> Vec<u32> {
    let bytes = random_bytes(seed);
    let (numbers, finite) = (bytes.map(|byte| f32::from(byte) - 127.5), bytes.map(|byte| byte & 0xBF));
    let (a, b, c) = (s.load(&numbers), s.load(&numbers[17..]), s.load(&numbers[40..]));
    let (x, y): (S::F, S::F) = (read(&finite), read(&finite[64..]));
    let results = [
        s.add(a, b),
        s.sub(a, b),
        s.mul(a, b),
        s.div(a, b),
        s.mul_add(a, b, c),
        s.max(a, b),
        s.if_less(a, b, c, a),
        s.exponent_from_low_bits(x),
        s.splat(s.sum_lanes(a)),
        s.splat(s.max_lane(b)),
        s.sum_each(&[[a], [b], [c], [a]].repeat(S::LANES / 4), 0),
        s.widen_f16(&read(&finite)),
        s.widen_bf16(&read(&finite)),
        s.pair(x, y),
        s.pair_mul_add(x, y, x),
        s.i32_to_f32(y),
    ];
    cast_slice(&results).to_vec()
}

#[inline(always)]
fn integer_results<S: Ints>(s: S, seed: u32) -> Vec<u32> {
    let bytes = random_bytes(seed);
    let any: [S::I; 8] = read(&bytes);
    let inputs = read::<[i8; 256]>(&bytes[256..]).map(|input| input.max(-127));
    let (inputs, negated): ([S::I; 8], [S::I; 8]) = (cast(inputs), cast(inputs.map(|input| -input)));
    let fives: [S::I; 8] = read(&bytes.map(|byte| byte & 31));
    let indices = read(&bytes.map(|byte| if byte > 230 { ZERO_BYTE } else { byte & 15 }));
    let [a, b, c, d, ..] = any;
    let zero = s.splat_byte(0);
    let (mut centred, mut signed) = (zero, [[zero]]);
    for index in 0..8 {
        centred = s.dot(s.dot(centred, fives[index], inputs[index]), s.splat_byte(16), negated[index]);
        s.signed_dots(&mut signed, [any[index]], [inputs[index]]);
        s.dots(&mut signed, [s.splat_byte(S::SIGNED_EXCESS)], [negated[index]]);
    }

    let mut ints = vec![
        s.load_halves(&bytes[3..], &bytes[50..]),
        s.load_halves(&bytes[3..19], &bytes[50..]),
        s.add(a, b),
        s.and(a, b),
        s.or(a, b),
        s.shift_left(a, 4),
        s.shift_right(a, 6),
        s.look_up(a, indices),
        s.in_order(signed[0][0]),
        s.scale_dot(centred, s.splat(S::multiplier(12_345))),
        s.scale_dot(centred, s.byte_multipliers(a, 1, true)),
        s.scale_dot(centred, s.byte_multipliers(fives[0], 2, false)),
    ];
    ints.extend(s.transpose([a, b, c, d]));
    let [low, high] = s.widen_f16_pairs(s.and(a, s.splat_byte(0xBF)));
    let floats = [s.to_floats(a), low, high];
    [cast_slice(&ints), cast_slice(&floats)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_here_passes() {
        for isa in InstructionSet::available().into_iter().chain([InstructionSet::WIDE]) {
            assert!(passes(isa), "{isa}");
        }
    }
}
