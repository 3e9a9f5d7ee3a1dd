// One workgroup chooses one row's experts from its logits. An item is kept when few enough others outrank it, which
// needs no sorting and gives distinct experts even from NaNs.

#include common
#include tables

struct Params {
    groups: u32,
    records: u32,
    stride: u32,
    experts: u32,
    top_k: u32,
    // The slots that are routed together, or 0 to limit each row by groups of experts.
    block_size: u32,
    // Experts in a group (1 when limiting by block), and how many groups are kept.
    span: u32,
    kept: u32,
    normalises: u32,
    scale: f32,
}

struct Choice {
    expert: u32,
    weight: f32,
}

var<storage, read> logits: array<f32>;
var<storage, read> bias: array<f32>;
var<storage, read_write> choices: array<Choice>;

const THREADS = 256u;

var<workgroup> scores: array<f32, MAX_EXPERTS>;
var<workgroup> keys: array<u32, MAX_EXPERTS>;
var<workgroup> group_kept: array<u32, MAX_EXPERTS>;
var<workgroup> chosen: array<u32, MAX_EXPERTS>;

fn score(row: u32, expert: u32) -> f32 {
    return 1.0 / (1.0 + exp(-logits[row * p.stride + expert]));
}

// How many of the first `count` keys come before key `own`. Ties go to the lowest index.
fn place(own: u32, count: u32) -> u32 {
    let key = keys[own];
    var before = 0u;
    for (var other = 0u; other < count; other++) {
        before += u32(keys[other] > key || (keys[other] == key && other < own));
    }
    return before;
}

fn group_rank(row: u32, group: u32) -> f32 {
    var best = vec2(-3e38);
    if p.block_size > 0u {
        let record = row_record(p.records, row);
        let before = record.slot % p.block_size;
        let end = row + min(p.block_size - before, record.sequence_end - row);
        for (var other = row - min(before, row - record.sequence_start); other < end; other++) {
            best.x = max(best.x, score(other, group) + bias[group]);
        }
        return best.x;
    }
    for (var expert = group * p.span; expert < (group + 1u) * p.span; expert++) {
        let rank = scores[expert] + bias[expert];
        best = vec2(max(best.x, rank), max(best.y, min(best.x, rank)));
    }
    return select(best.x + best.y, best.x, p.span == 1u);
}

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let row = group_index(thread);
    if row >= p.groups {
        return;
    }
    let groups = p.experts / p.span;
    for (var expert = thread.index; expert < p.experts; expert += THREADS) {
        scores[expert] = score(row, expert);
    }
    workgroupBarrier();
    for (var group = thread.index; group < groups; group += THREADS) {
        keys[group] = sort_key(group_rank(row, group));
    }
    workgroupBarrier();
    for (var group = thread.index; group < groups; group += THREADS) {
        group_kept[group] = u32(place(group, groups) < p.kept);
    }
    workgroupBarrier();
    for (var expert = thread.index; expert < p.experts; expert += THREADS) {
        keys[expert] = group_kept[expert / p.span] * max(1u, sort_key(scores[expert] + bias[expert]));
    }
    workgroupBarrier();
    for (var expert = thread.index; expert < p.experts; expert += THREADS) {
        if keys[expert] > 0u {
            let rank = place(expert, p.experts);
            if rank < p.top_k {
                chosen[rank] = expert;
            }
        }
    }
    workgroupBarrier();
    for (var rank = thread.index; rank < p.top_k; rank += THREADS) {
        let expert = chosen[rank];
        var lower = 0u;
        var sum = 0.0;
        for (var other = 0u; other < p.top_k; other++) {
            lower += u32(chosen[other] < expert);
            sum += scores[chosen[other]];
        }
        let divisor = select(1.0, sum + 1e-20, p.normalises != 0u);
        choices[row * p.top_k + lower] = Choice(expert, scores[expert] / divisor * p.scale);
    }
}
