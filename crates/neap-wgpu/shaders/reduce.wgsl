// Reductions over a workgroup of THREADS, a power of two. Every thread calls them, and gets the result.

var<workgroup> reduction: array<u32, THREADS>;

fn reduce_pair(a: u32, b: u32, is_sum: bool) -> u32 {
    return select(max(a, b), bitcast<u32>(bitcast<f32>(a) + bitcast<f32>(b)), is_sum);
}

fn reduce(thread: Thread, own: u32, is_sum: bool) -> u32 {
    workgroupBarrier();
#if SUBGROUPS
    reduction[thread.subgroup] = select(subgroupMax(own), bitcast<u32>(subgroupAdd(bitcast<f32>(own))), is_sum);
    workgroupBarrier();
    var result = reduction[0];
    for (var other = 1u; other < thread.subgroups; other++) {
        result = reduce_pair(result, reduction[other], is_sum);
    }
    return result;
#else
    reduction[thread.index] = own;
    workgroupBarrier();
    for (var span = THREADS / 2u; span > 0u; span /= 2u) {
        if thread.index < span {
            reduction[thread.index] = reduce_pair(reduction[thread.index], reduction[thread.index + span], is_sum);
        }
        workgroupBarrier();
    }
    return reduction[0];
#end
}

fn group_sum(thread: Thread, own: f32) -> f32 {
    return bitcast<f32>(reduce(thread, bitcast<u32>(own), true));
}

fn group_max(thread: Thread, own: u32) -> u32 {
    return reduce(thread, own, false);
}
