// One workgroup lists the choices of each expert that has a slot, and cuts the lists into tiles for `product.wgsl`.
// The order varies from run to run, and no result depends on it.

#include common

struct Params {
    groups: u32,
    choices: u32,
    experts: u32,
}

var<storage, read> choices: array<vec2<u32>>;
var<storage, read> slot_of: array<u32>;
// The numbers of tiles and of experts in use, then each tile's slot, first member and number of members.
var<storage, read_write> tiles: array<vec4<u32>>;
var<storage, read_write> members: array<u32>;

const THREADS = 256u;

// Each expert's count of choices, and later where its next one goes.
var<workgroup> cursors: array<atomic<u32>, MAX_EXPERTS>;
// Members, tiles and experts.
var<workgroup> used: array<atomic<u32>, 3>;

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    for (var expert = thread.index; expert < p.experts; expert += THREADS) {
        atomicStore(&cursors[expert], 0u);
    }
    if thread.index < 3u {
        atomicStore(&used[thread.index], 0u);
    }
    workgroupBarrier();
    for (var choice = thread.index; choice < p.choices; choice += THREADS) {
        atomicAdd(&cursors[choices[choice].x], 1u);
    }
    workgroupBarrier();
    for (var expert = thread.index; expert < p.experts; expert += THREADS) {
        let count = atomicLoad(&cursors[expert]);
        if count > 0u && slot_of[expert] != NONE {
            let first = atomicAdd(&used[0], count);
            let first_tile = atomicAdd(&used[1], div_ceil(count, TILE_ROWS));
            atomicAdd(&used[2], 1u);
            atomicStore(&cursors[expert], first);
            for (var done = 0u; done < count; done += TILE_ROWS) {
                let height = min(TILE_ROWS, count - done);
                tiles[1u + first_tile + done / TILE_ROWS] = vec4(slot_of[expert], first + done, height, 0u);
            }
        }
    }
    workgroupBarrier();
    for (var choice = thread.index; choice < p.choices; choice += THREADS) {
        let expert = choices[choice].x;
        if slot_of[expert] != NONE {
            members[atomicAdd(&cursors[expert], 1u)] = choice;
        }
    }
    if thread.index == 0u {
        tiles[0] = vec4(atomicLoad(&used[1]), atomicLoad(&used[2]), 0u, 0u);
    }
}
