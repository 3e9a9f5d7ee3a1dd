// One workgroup makes a row, by a norm or from attention's partial results, or takes it as it is. It then rounds the
// row to 8 bits as the CPU does, in each form that a product will read. A thread rounds a block of 32.

#include common
#include reduce

struct Params {
    groups: u32,
    cols: u32,
    // In vectors of four.
    stride: u32,
    // How many blocks share one step: a power of two, of which the row has a multiple.
    sharing: u32,
#if NORM
    eps: f32,
#elif MERGE
    records: u32,
    heads: u32,
    head_size: u32,
#end
}

#if NORM
var<storage, read> input: array<vec4<f32>>;
var<storage, read> gains: array<vec4<f32>>;
var<storage, read_write> values: array<vec4<f32>>;

fn make_row(thread: Thread, row: u32) {
    var squares = 0.0;
    for (var quad = thread.index; quad < p.stride; quad += THREADS) {
        let x = input[row * p.stride + quad];
        squares += dot(x, x);
    }
    let scale = inverseSqrt(group_sum(thread, squares) / f32(p.cols) + p.eps);
    for (var quad = thread.index; quad < p.stride; quad += THREADS) {
        let at = row * p.stride + quad;
        values[at] = within_columns(input[at] * scale * gains[quad], quad, p.cols);
    }
}
#elif MERGE
#include tables

var<storage, read> partials: array<vec4<f32>>;
var<storage, read_write> values: array<vec4<f32>>;

// The four outputs that include column `col`, from the partial results that `attention.wgsl` describes.
fn merged(row: u32, splits: u32, col: u32) -> vec4<f32> {
    let length = div_ceil(p.head_size, 4u) + 1u;
    let first = (row * p.heads + col / p.head_size) * SPLITS * length;
    var top = partials[first].x;
    for (var split = 1u; split < splits; split++) {
        top = max(top, partials[first + split * length].x);
    }
    var sum = vec4(0.0);
    var total = 0.0;
    for (var split = 0u; split < splits; split++) {
        let header = partials[first + split * length];
        let weight = exp(header.x - top);
        total += weight * header.y;
        sum += weight * partials[first + split * length + 1u + col % p.head_size / 4u];
    }
    return sum / total;
}

fn make_row(thread: Thread, row: u32) {
    let splits = min(SPLITS, div_ceil(row_record(p.records, row).visible, PAGE_SLOTS));
    for (var quad = thread.index; 4u * quad < p.cols; quad += THREADS) {
        var value = vec4(0.0);
        if p.head_size % 4u == 0u {
            value = merged(row, splits, 4u * quad);
        } else {
            for (var col = 4u * quad; col < min(4u * quad + 4u, p.cols); col++) {
                let one = merged(row, splits, col)[col % p.head_size % 4u];
                value = select(value, vec4(one), QUAD == vec4(col % 4u));
            }
        }
        values[row * p.stride + quad] = value;
    }
}
#else
var<storage, read> values: array<vec4<f32>>;
#end

#if ROUNDS
#if BYTES
var<storage, read_write> bytes: array<vec4<u32>>;
#end
#if FLOATS
var<storage, read_write> floats: array<vec4<f32>>;
#end
#if HALVES
var<storage, read_write> halves: array<vec2<u32>>;
var<storage, read_write> half_scales: array<f32>;
#end

var<workgroup> largest_in_block: array<u32, THREADS>;

// The bits of the largest size. Those of a NaN are the highest, so it reaches the row's scale and every product.
fn largest_bits(x: vec4<f32>) -> u32 {
    let bits = bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

// The largest of `own` among the threads whose blocks share a step. Every thread calls it.
fn largest_shared(thread: Thread, own: u32) -> u32 {
    if p.sharing == 1u {
        return own;
    }
    workgroupBarrier();
    largest_in_block[thread.index] = own;
    workgroupBarrier();
    var largest = own;
    for (var other = 1u; other < p.sharing; other++) {
        largest = max(largest, largest_in_block[thread.index ^ other]);
    }
    return largest;
}

fn round_row(thread: Thread, row: u32) {
    var own = 0u;
    for (var quad = thread.index; quad < p.stride; quad += THREADS) {
        own = max(own, largest_bits(values[row * p.stride + quad]));
    }
    let row_bits = group_max(thread, own);
    let row_scale = bitcast<f32>(row_bits) / (127.0 * 32767.0);
    // Below this the row's scale would leave the normal range, and the row counts as zero.
    let usable = row_bits > bitcast<u32>(1e-30f) && row_bits < INFINITY_BITS;

    let blocks = p.stride / 8u;
    for (var first = 0u; first < blocks; first += THREADS) {
        // Threads past the row's end have to reach the barriers too.
        let block = min(first + thread.index, blocks - 1u);
        let at = row * p.stride + 8u * block;
        var block_bits = 0u;
#repeat i 8
        let x$i = values[at + $i];
        block_bits = max(block_bits, largest_bits(x$i));
#end
        let shared_bits = largest_shared(thread, block_bits);
        if first + thread.index < blocks {
            let share = bitcast<f32>(shared_bits) / bitcast<f32>(row_bits);
            let multiplier = select(1.0, clamp(ceil(share * 32767.0), 1.0, 32767.0), usable);
            let step = row_scale * multiplier;
            let inverse = 1.0 / step;
#if HALVES
            // These rows are padded to a multiple of 256.
            let halves_at = row * div_ceil(p.stride, 64u) * 64u + 8u * block;
#end
#repeat i 8
            let q$i = select(vec4(0.0), clamp(round(x$i * inverse), vec4(-127.0), vec4(127.0)), usable);
#if FLOATS
            floats[at + $i] = q$i * step;
#end
#if HALVES
            // 127 * 32767 / 128 fits an f16.
            let h$i = q$i * (multiplier / 128.0);
            halves[halves_at + $i] = vec2(pack2x16float(h$i.xy), pack2x16float(h$i.zw));
#end
#end
#if BYTES
            let sums = vec2(dot(q0 + q1 + q2 + q3, vec4(1.0)), dot(q4 + q5 + q6 + q7, vec4(1.0)));
            bytes[at / 8u * 3u] = vec4(pack_codes(q0), pack_codes(q1), pack_codes(q2), pack_codes(q3));
            bytes[at / 8u * 3u + 1u] = vec4(pack_codes(q4), pack_codes(q5), pack_codes(q6), pack_codes(q7));
            bytes[at / 8u * 3u + 2u] = bitcast<vec4<u32>>(step * vec4(1.0, sums, sums.x + sums.y));
#end
        }
    }
#if HALVES
    if thread.index == 0u {
        half_scales[row] = row_scale * 128.0;
    }
#end
}

fn pack_codes(codes: vec4<f32>) -> u32 {
    return pack4xI8(vec4<i32>(codes));
}
#end

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let row = group_index(thread);
    if row >= p.groups {
        return;
    }
#if !PLAIN
    make_row(thread, row);
    storageBarrier();
#end
#if ROUNDS
    round_row(thread, row);
#end
}
