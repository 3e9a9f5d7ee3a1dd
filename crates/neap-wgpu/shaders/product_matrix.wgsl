// A panel of a quantised matrix times 32 consecutive rows, on cooperative matrices: f16 operands and f32 sums.
//
// The workgroup unpacks 256 columns of the panel at a time, and four subgroups each own a quarter of the result.

enable f16;
enable wgpu_cooperative_matrix;

#include product_common

// Rounded rows divided by their scales. Like the weights' they are padded with zeros to a multiple of 256, and spare
// rows fill the last tile.
var<storage, read> input: array<f16>;
var<storage, read> input_scales: array<f32>;

#if SIDE_8
alias Inputs = coop_mat8x8<f16, A>;
alias Weights = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
#else
alias Inputs = coop_mat16x16<f16, A>;
alias Weights = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;
#end

const SIDE = 16u / SPLIT;
// Padded so that a matrix's rows fall in different banks.
const STRIDE = 40u;

var<workgroup> unpacked: array<f16, 256u * STRIDE>;
var<workgroup> result: array<f32, 32u * PANEL>;

@compute @workgroup_size(256)
fn main(thread: Thread) {
    let group = group_index(thread);
    let first = group % p.tiles * 32u;
    // naga allows matrix operations in a loop that runs no times, but not after a branch on the workgroup's index.
    let rows = select(0u, min(32u, p.rows - first), group < p.groups);
    let blocks = select(0u, p.blocks, group < p.groups);
    let panel = group / p.tiles;
    let lane = thread.index % PANEL;
    let own_block = thread.index / PANEL;
    let top = thread.subgroup / 2u * 16u;
    let left = thread.subgroup % 2u * 16u;
    let multiplies = thread.subgroup < 4u && top < rows;

#repeat i SPLIT
#repeat j SPLIT
    var sums$i$j = Sums();
#end
#end
    for (var start = 0u; start < blocks; start += 8u) {
        let low = sixteen(p.base + panel * p.panel_stride + lane, lane, start + own_block, 0u);
        let high = sixteen(p.base + panel * p.panel_stride + lane, lane, start + own_block, 1u);
#repeat i 16
        unpacked[(32u * own_block + $i) * STRIDE + lane] = f16(low[$i / 4][$i % 4]);
        unpacked[(32u * own_block + 16u + $i) * STRIDE + lane] = f16(high[$i / 4][$i % 4]);
#end
        workgroupBarrier();
        let depth = select(0u, 32u * min(8u, blocks - start), multiplies);
        for (var k = 0u; k < depth; k += AHEAD * SIDE) {
            // Several steps' inputs are read at once, so that their latencies overlap.
            let at = (p.first_row + first + top) * p.input_stride + 32u * start + k;
#repeat s AHEAD
#repeat i SPLIT
            let x$s$i = coopLoadT<Inputs>(&input[at + ($s + $i * p.input_stride) * SIDE], p.input_stride);
#end
#end
#repeat s AHEAD
#repeat j SPLIT
            let w$s$j = coopLoadT<Weights>(&unpacked[(k + $s * SIDE) * STRIDE + left + $j * SIDE], STRIDE);
#repeat i SPLIT
            sums$i$j = coopMultiplyAdd(x$s$i, w$s$j, sums$i$j);
#end
#end
#end
        }
        workgroupBarrier();
    }
    if multiplies {
#repeat i SPLIT
#repeat j SPLIT
        coopStoreT(sums$i$j, &result[(top + $i * SIDE) * PANEL + left + $j * SIDE], PANEL);
#end
#end
    }
    workgroupBarrier();
    for (var index = thread.index / 16u; index < rows; index += 16u) {
        let at = index * PANEL + thread.index % 16u;
        let sums = vec2(result[at], result[at + 16u]) * input_scales[p.first_row + first + index];
        write_pair(first + index, 16u * panel + thread.index % 16u, sums);
    }
}
