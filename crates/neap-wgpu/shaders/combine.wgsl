// Sums each row's expert outputs times their weights, in order of index, and then up to two other values.

#include common

struct Params {
    groups: u32,
    quads: u32,
    stride: u32,
    cols: u32,
    top_k: u32,
    addends: u32,
}

var<storage, read> choices: array<vec2<u32>>;
var<storage, read> expert_outputs: array<vec4<f32>>;
var<storage, read> first: array<vec4<f32>>;
var<storage, read> second: array<vec4<f32>>;
var<storage, read_write> output: array<vec4<f32>>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let at = group_index(thread) * THREADS + thread.index;
    if at >= p.quads {
        return;
    }
    let row = at / p.stride;
    let quad = at % p.stride;
    var sum = vec4(0.0);
    for (var index = row * p.top_k; index < (row + 1u) * p.top_k; index++) {
        sum += bitcast<f32>(choices[index].y) * expert_outputs[index * p.stride + quad];
    }
    if p.addends > 0u {
        sum += first[at];
    }
    if p.addends > 1u {
        sum += second[at];
    }
    output[at] = within_columns(sum, quad, p.cols);
}
