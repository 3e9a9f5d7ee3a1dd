// A matrix times up to TILE_ROWS rows: consecutive ones, or those that `group.wgsl` listed for one expert.
//
// Each thread keeps a pair of outputs for every row in registers, and walks its slice of the blocks. So a weight is
// unpacked once for all rows, neighbouring threads read neighbouring weights and the same activations, and the loop
// has no barrier. The order of a row's sum doesn't depend on the other rows.

#include product_common

#if BYTES
// Each block is 32 codes, then its step, and the sums of its halves' values and of them all.
var<storage, read> input: array<vec4<u32>>;
#else
var<storage, read> input: array<vec4<f32>>;
#end
var<storage, read> tiles: array<vec4<u32>>;
var<storage, read> members: array<u32>;

const THREADS = 256u;
const ROUND = 8u;

var<workgroup> input_at: array<u32, TILE_ROWS>;
var<workgroup> output_row: array<u32, TILE_ROWS>;
var<workgroup> partial: array<vec2<f32>, ROUND * THREADS>;

#if BYTES
fn dot16(a: vec4<u32>, b: vec4<u32>) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn block_dot(low: Piece, high: Piece, x_low: vec4<u32>, x_high: vec4<u32>, x: vec4<f32>) -> f32 {
    let dots = vec2(dot16(low.codes, x_low), dot16(high.codes, x_high));
#if SCALE_PER_HALF
    return x.x * (low.scale * f32(dots.x) + high.scale * f32(dots.y)) - (low.offset * x.y + high.offset * x.z);
#else
    return x.x * (low.scale * f32(dots.x + dots.y)) - low.offset * x.w;
#end
}
#else
fn dot16(w: mat4x4<f32>, x: mat4x4<f32>) -> f32 {
    return dot(w[0], x[0]) + dot(w[1], x[1]) + dot(w[2], x[2]) + dot(w[3], x[3]);
}
#end

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let group = group_index(thread);
    if group >= p.groups {
        return;
    }
    let tile = group % p.tiles;
    var first = tile * p.tile_height;
    var count = min(p.tile_height, p.rows - first);
    var base = p.base;
    if has(ROUTED) {
        let record = tiles[1u + tile];
        let slot = record.x - p.first_slot;
        if tile >= tiles[0].x || slot >= p.slots {
            return;
        }
        first = record.y;
        count = record.z;
        base += slot * p.slot_stride;
    }
    if thread.index < count {
        var row = first + thread.index;
        if has(ROUTED) {
            row = members[row];
        }
        output_row[thread.index] = row;
        input_at[thread.index] = (p.first_row + row / p.choices_per_input) * p.input_stride;
    }
    workgroupBarrier();

    let lanes = THREADS / p.slices;
    let slice = thread.index / lanes;
    let pair = group / p.tiles * lanes + thread.index % lanes;
    let lane = pair % 16u;
    let row = base + pair / 16u * p.panel_stride + lane;
    let share = div_ceil(p.blocks, p.slices);
    let end = select(0u, min((slice + 1u) * share, p.blocks), pair < p.pairs);

    // The loops over rows are written out, so that no driver can leave the sums in memory.
#repeat r TILE_ROWS
    var sum$r = vec2(0.0);
#end
#if BYTES
    for (var block = slice * share; block < end; block++) {
        let a_low = piece(row, lane, block, 0u);
        let a_high = piece(row, lane, block, 1u);
        let b_low = piece(row + 16u, lane + 16u, block, 0u);
        let b_high = piece(row + 16u, lane + 16u, block, 1u);
#repeat r TILE_ROWS
        if count > $r {
            let at = input_at[$r] + 3u * block;
            let low = input[at];
            let high = input[at + 1u];
            let x = bitcast<vec4<f32>>(input[at + 2u]);
            sum$r += vec2(block_dot(a_low, a_high, low, high, x), block_dot(b_low, b_high, low, high, x));
        }
#end
    }
#else
    for (var half = 2u * slice * share; half < 2u * end; half++) {
        let a = sixteen(row, lane, half / 2u, half & 1u);
        let b = sixteen(row + 16u, lane + 16u, half / 2u, half & 1u);
#repeat r TILE_ROWS
        if count > $r {
            let at = input_at[$r] + 4u * half;
            let x = mat4x4(input[at], input[at + 1u], input[at + 2u], input[at + 3u]);
            sum$r += vec2(dot16(a, x), dot16(b, x));
        }
#end
    }
#end

    // The slices' sums meet in workgroup memory, which has room for ROUND rows at a time.
    for (var done = 0u; done < count; done += ROUND) {
#repeat r TILE_ROWS
        if done == $r / ROUND * ROUND && count > $r {
            partial[$r % ROUND * THREADS + thread.index] = sum$r;
        }
#end
        workgroupBarrier();
        for (var index = slice; index < min(ROUND, count - done) && pair < p.pairs; index += p.slices) {
            var sums = vec2(0.0);
            for (var other = thread.index % lanes; other < THREADS; other += lanes) {
                sums += partial[index * THREADS + other];
            }
            write_pair(output_row[done + index], pair, sums);
        }
        workgroupBarrier();
    }
}
