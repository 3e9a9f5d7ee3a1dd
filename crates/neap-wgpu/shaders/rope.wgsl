// One workgroup normalises and rotates one head of one row, stores it in the cache, or does both.

#include common
#include reduce
#include tables
#include cache

struct Params {
    groups: u32,
    records: u32,
    stride: u32,
    query_heads: u32,
    kv_heads: u32,
    head_size: u32,
    frequencies: u32,
    normalises: u32,
    eps: f32,
}

const THREADS = 32u;

var<storage, read> input: array<f32>;
#if ROTATES
// The query heads' weights, then the key heads'.
var<storage, read> gains: array<f32>;
var<storage, read_write> output: array<f32>;
#end
#if STORES
var<storage, read_write> cache: array<Stored>;
#end

#if ROTATES
fn normalised(start: u32, head: u32, scale: f32, dimension: u32) -> f32 {
    if p.normalises == 0u {
        return input[start + dimension];
    }
    return input[start + dimension] * scale * gains[select(p.head_size, 0u, head < p.query_heads) + dimension];
}

fn rotated(start: u32, head: u32, scale: f32, turns: u32, dimension: u32) -> f32 {
    let own = normalised(start, head, scale, dimension);
    if dimension >= 2u * p.frequencies {
        return own;
    }
    let first = dimension < p.frequencies;
    let other = normalised(start, head, scale, select(dimension - p.frequencies, dimension + p.frequencies, first));
    let turn = turns + 2u * (dimension % p.frequencies);
    return own * table_float(turn) + select(other, -other, first) * table_float(turn + 1u);
}
#end

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let group = group_index(thread);
    if group >= p.groups {
        return;
    }
    let heads = p.query_heads + 2u * p.kv_heads;
    let head = group % heads;
    let is_value = head >= p.query_heads + p.kv_heads;
    let row = row_record(p.records, group / heads);
    let start = group / heads * p.stride + head * p.head_size;
#if ROTATES
    var squares = 0.0;
    for (var dimension = thread.index; dimension < p.head_size; dimension += THREADS) {
        squares += input[start + dimension] * input[start + dimension];
    }
    let scale = inverseSqrt(group_sum(thread, squares) / f32(p.head_size) + p.eps);
#end
    for (var quad = thread.index; quad < head_quads(); quad += THREADS) {
        var values = vec4(0.0);
#repeat i 4
        if 4u * quad + $i < p.head_size {
            values[$i] = input[start + 4u * quad + $i];
#if ROTATES
            if !is_value {
                values[$i] = rotated(start, head, scale, row.turns, 4u * quad + $i);
            }
            output[start + 4u * quad + $i] = values[$i];
#end
        }
#end
#if STORES
        if head >= p.query_heads {
            let page = row.cache_slot / PAGE_SLOTS;
            let slot = row.cache_slot % PAGE_SLOTS;
            let kv = (head - p.query_heads) % p.kv_heads;
            cache[select(key_at(page, kv, slot, quad), value_at(page, kv, slot, quad), is_value)] = to_stored(values);
        }
#end
    }
}
