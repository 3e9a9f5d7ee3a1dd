// One workgroup summarises one span of the logits for one pick.

#include pick_common

var<storage, read_write> summaries: array<Summary>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let group = group_index(thread);
    if group >= p.groups {
        return;
    }
    let pick = pick_record(group / p.spans);
    if pick.start == NONE {
        return;
    }
    let first = group % p.spans * SPAN;
    var own = empty_summary();
    for (var id = first + thread.index; id < min(first + SPAN, p.count); id += THREADS) {
        let logit = logit_of(pick, id);
        let bits = bitcast<u32>(logit);
        let spoiled = bits == INFINITY_BITS || (bits & 0x7fffffffu) > INFINITY_BITS;
        let finite = (bits & INFINITY_BITS) != INFINITY_BITS;
        let weight = select(f32(finite), -1.0, spoiled);
        // Even a NaN outranks nothing, so the best id is always a real one.
        let key = select(0u, max(1u, sort_key(logit)), allows(pick, id));
        own = join(own, Summary(select(LOWEST, logit, finite), weight, key, id));
    }
    let summary = join_group(thread, own);
    if thread.index == 0u {
        summaries[group] = summary;
    }
}
