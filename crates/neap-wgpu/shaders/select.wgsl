// Copies the scored rows.

#include common
#include tables

struct Params {
    groups: u32,
    quads: u32,
    stride: u32,
    scored: u32,
}

var<storage, read> input: array<vec4<f32>>;
var<storage, read_write> output: array<vec4<f32>>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let at = group_index(thread) * THREADS + thread.index;
    if at < p.quads {
        output[at] = input[tables[p.scored + at / p.stride] * p.stride + at % p.stride];
    }
}
