// What every kernel shares. Each declares `struct Params`, whose first field is its number of workgroups.

var<immediate> p: Params;

struct Thread {
    @builtin(local_invocation_index) index: u32,
    @builtin(workgroup_id) group: vec3<u32>,
#if SUBGROUPS
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
#end
}

const NONE = 0xffffffffu;
const QUAD = vec4(0u, 1u, 2u, 3u);
const INFINITY_BITS = 0x7f800000u;

// A dispatch has at most 65,535 workgroups a side, so long ones are folded into rows.
fn group_index(thread: Thread) -> u32 {
    return thread.group.y * GRID_WIDTH + thread.group.x;
}

fn div_ceil(a: u32, b: u32) -> u32 {
    return (a + b - 1u) / b;
}

// Rows are padded with zeros that products read, so not even a NaN may be written there.
fn within_columns(values: vec4<f32>, quad: u32, cols: u32) -> vec4<f32> {
    return select(vec4(0.0), values, 4u * quad + QUAD < vec4(cols));
}

// An integer that sorts as `value` does. Drivers may assume that floats are never NaN, but not that of their bits.
fn sort_key(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
}

fn from_sort_key(key: u32) -> f32 {
    return bitcast<f32>(select(~key, key & 0x7fffffffu, key >= 0x80000000u));
}
