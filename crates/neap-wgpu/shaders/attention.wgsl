// A workgroup attends from a tile of one sequence's queries, all of one key head, over every SPLITS-th page, with a
// running softmax. A query's pages are shared out the same way in any batch, so its result is the same too.
//
// Each band of 32 threads has four queries. A thread scores one slot of the page, and then sums four dimensions of
// the output. For each query and split it leaves a header (highest score, total weight) and the weighted values.
//
// The cache is read AHEAD vectors at a time, so that their latencies overlap. A read past the end repeats the last
// vector, and is multiplied by zero.

#include common
#include tables
#include cache

struct Params {
    groups: u32,
    records: u32,
    tiles: u32,
    splits: u32,
    stride: u32,
    query_heads: u32,
    kv_heads: u32,
    head_size: u32,
    scale: f32,
}

var<storage, read> input: array<f32>;
var<storage, read> cache: array<Stored>;
var<storage, read_write> partials: array<vec4<f32>>;

const UNSEEN = -1e30;

// A column for each dimension, and a row for each of the band's queries.
var<workgroup> queries: array<mat4x4<f32>, 256>;
var<workgroup> scores: array<vec4<f32>, BANDS * PAGE_SLOTS>;
var<workgroup> shares: array<vec4<f32>, BANDS * PAGE_SLOTS>;

@compute @workgroup_size(BANDS * PAGE_SLOTS)
fn main(thread: Thread) {
    let group = group_index(thread);
    if group >= p.groups {
        return;
    }
    // A head of more than 128 dimensions takes one workgroup for each slab of them.
    let quads = head_quads();
    let slabs = div_ceil(quads, 32u);
    let padded_quads = div_ceil(quads, AHEAD) * AHEAD;
    let split = group / slabs % p.splits;
    let kv = group / slabs / p.splits % p.kv_heads;
    let tile = p.tiles + 4u * (group / slabs / p.splits / p.kv_heads);
    let last_query = tables[tile + 1u] - 1u;
    let page_table = tables[tile + 2u];
    let slots = tables[tile + 3u];
    if split * PAGE_SLOTS >= slots {
        return;
    }

    let lane = thread.index % PAGE_SLOTS;
    let band = thread.index / PAGE_SLOTS;
    let sharing = p.query_heads / p.kv_heads;
    let wanted = tables[tile] + 4u * band + QUAD;
    let query = min(wanted, vec4(last_query));
    let row = query / sharing;
    let head = kv * sharing + query % sharing;
    var visible = vec4(0u);
#repeat i 4
    visible[$i] = row_record(p.records, row[$i]).visible;
#end
    for (var quad = lane; quad < padded_quads; quad += PAGE_SLOTS) {
        var columns = mat4x4<f32>();
#repeat i 4
        if 4u * quad + $i < p.head_size {
            let at = row * p.stride + head * p.head_size + 4u * quad + $i;
            columns[$i] = p.scale * vec4(input[at.x], input[at.y], input[at.z], input[at.w]);
        }
#end
        queries[band * padded_quads + quad] = columns;
    }
    workgroupBarrier();

    let own_quad = group % slabs * 32u + lane;
    var top = vec4(UNSEEN);
    var total = vec4(0.0);
#repeat i 4
    var sum$i = vec4(0.0);
#end
    for (var start = split * PAGE_SLOTS; start < slots; start += SPLITS * PAGE_SLOTS) {
        let page = tables[page_table + start / PAGE_SLOTS];
        let seen = vec4(start + lane) < visible;
        var score = vec4(0.0);
        for (var quad = 0u; quad < quads; quad += AHEAD) {
#repeat k AHEAD
            let key$k = cache[key_at(page, kv, lane, min(quad + $k, quads - 1u))];
#end
#repeat k AHEAD
            score += queries[band * padded_quads + quad + $k] * from_stored(key$k);
#end
        }
        scores[thread.index] = select(vec4(UNSEEN), score, seen);
        workgroupBarrier();

        // Slots that no query sees are left alone: they may hold another sequence's NaN.
        let filled = min(PAGE_SLOTS, slots - start);
        var new_top = top;
        for (var slot = 0u; slot < filled; slot++) {
            new_top = max(new_top, scores[band * PAGE_SLOTS + slot]);
        }
        shares[thread.index] = select(vec4(0.0), exp(score - new_top), seen);
        workgroupBarrier();

        let fade = select(exp(top - new_top), vec4(1.0), top == new_top);
        top = new_top;
        total *= fade;
#repeat i 4
        sum$i *= fade[$i];
#end
        for (var slot = 0u; slot < filled; slot += AHEAD) {
#repeat k AHEAD
            let value$k = cache[value_at(page, kv, min(slot + $k, filled - 1u), min(own_quad, quads - 1u))];
#end
#repeat k AHEAD
            let share$k = shares[band * PAGE_SLOTS + slot + $k];
            total += share$k;
#repeat i 4
            sum$i += share$k[$i] * from_stored(value$k);
#end
#end
        }
    }

    let at = ((row * p.query_heads + head) * SPLITS + split) * (quads + 1u);
#repeat i 4
    if wanted[$i] <= last_query && own_quad < quads {
        partials[at[$i] + 1u + own_quad] = sum$i;
        if own_quad == 0u {
            partials[at[$i]] = vec4(top[$i], total[$i], 0.0, 0.0);
        }
    }
#end
}
