// What the two product kernels share. Both work on pairs of a matrix's rows: `i` and `i + 16` of a panel.

#include common
#include weights

struct Params {
    groups: u32,
    // Tiles of input rows. They vary fastest, so that workgroups that run together read the same weights.
    tiles: u32,
    tile_height: u32,
    first_row: u32,
    rows: u32,
    // How many threads share each pair's blocks.
    slices: u32,
    blocks: u32,
    input_stride: u32,
    // This part of the matrix.
    base: u32,
    panel_stride: u32,
    first_pair: u32,
    pairs: u32,
    outputs: u32,
    output_stride: u32,
    flags: u32,
    // With ROUTED: this bank's slots, and how many consecutive choices read each input row.
    first_slot: u32,
    slots: u32,
    slot_stride: u32,
    choices_per_input: u32,
}

var<storage, read> bias: array<f32>;
var<storage, read> addend: array<f32>;
var<storage, read_write> output: array<f32>;

fn has(flag: u32) -> bool {
    return (p.flags & flag) != 0u;
}

fn silu(x: f32) -> f32 {
    return x / (1.0 + exp(-x));
}

fn write_output(row: u32, col: u32, sum: f32) {
    if col >= p.outputs {
        return;
    }
    let at = row * p.output_stride + col;
    var value = sum;
    if has(BIASED) {
        value += bias[col];
    }
    if has(RESIDUAL) {
        value += addend[at];
    }
    if has(GATED_BY_ADDEND) {
        value *= silu(addend[at]);
    }
    output[at] = value;
}

fn write_pair(row: u32, pair_in_part: u32, sums: vec2<f32>) {
    let pair = p.first_pair + pair_in_part;
    if has(GATED) {
        write_output(row, pair, silu(sums.x) * sums.y);
    } else {
        let col = pair / 16u * PANEL + pair % 16u;
        write_output(row, col, sums.x);
        write_output(row, col + 16u, sums.y);
    }
}
