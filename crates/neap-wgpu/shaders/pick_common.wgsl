// What the two kernels that pick tokens share.

#include common
#include reduce
#include tables

struct Params {
    groups: u32,
    picks: u32,
    // The scored rows that this buffer of logits holds.
    first_row: u32,
    rows: u32,
    stride: u32,
    count: u32,
    spans: u32,
}

struct Pick {
    // Where its logits start, or NONE if they are in another buffer.
    start: u32,
    limit: u32,
    banned: vec3<u32>,
    // 0 for a greedy pick.
    temperature: f32,
    top_k: u32,
    top_p: f32,
    random: f32,
    filtered_confidence: bool,
}

// What some of a row's logits come to.
struct Summary {
    // The highest logit, and the sum of exp(logit - top). The sum is negative if one was NaN or +∞.
    top: f32,
    sum: f32,
    // The best allowed logit's sort key, or 0, and its lowest id.
    best: u32,
    best_id: u32,
}

var<storage, read> logits: array<vec4<f32>>;

const THREADS = 256u;
const LOWEST = -3e38;

fn pick_record(index: u32) -> Pick {
    let at = p.picks + 10u * index;
    let row = tables[at] - p.first_row;
    let banned = vec3(tables[at + 2u], tables[at + 3u], tables[at + 4u]);
    let start = select(NONE, row * p.stride / 4u, row < p.rows);
    let random = table_float(at + 8u);
    let limit = min(tables[at + 1u], p.count);
    let temperature = table_float(at + 5u);
    let top_p = table_float(at + 7u);
    return Pick(start, limit, banned, temperature, tables[at + 6u], top_p, random, tables[at + 9u] != 0u);
}

fn logit_of(pick: Pick, id: u32) -> f32 {
    return logits[pick.start + id / 4u][id % 4u];
}

fn allows(pick: Pick, id: u32) -> bool {
    return id < pick.limit && all(pick.banned != vec3(id));
}

fn empty_summary() -> Summary {
    return Summary(LOWEST, 0.0, 0u, NONE);
}

// `b` covers later ids than `a`.
fn join(a: Summary, b: Summary) -> Summary {
    let top = max(a.top, b.top);
    let sum = select(a.sum * exp(a.top - top) + b.sum * exp(b.top - top), -1.0, min(a.sum, b.sum) < 0.0);
    return Summary(top, sum, max(a.best, b.best), select(a.best_id, b.best_id, b.best > a.best));
}

fn join_group(thread: Thread, own: Summary) -> Summary {
    let top = from_sort_key(group_max(thread, sort_key(own.top)));
    let sum = group_sum(thread, own.sum * exp(own.top - top));
    let spoiled = group_max(thread, u32(own.sum < 0.0)) != 0u;
    let best = group_max(thread, own.best);
    let best_id = ~group_max(thread, select(0u, ~own.best_id, own.best == best));
    return Summary(top, select(sum, -1.0, spoiled), best, best_id);
}
