// One workgroup finishes one pick. A greedy one needs only the summaries.
//
// Sampling ranks ids by (sort key, inverted id), so a filter keeps the ids from some rank up. That rank is found a
// byte at a time from histograms, with no sorting. Their weights are integers, so the result doesn't vary.

#include pick_common

var<storage, read> summaries: array<Summary>;
// Each token, and the bits of its confidence.
var<storage, read_write> picked: array<vec2<u32>>;

var<workgroup> histogram: array<atomic<u32>, 256>;
var<workgroup> masses: array<f32, THREADS>;
var<workgroup> found: vec4<u32>;

struct Draw {
    pick: Pick,
    top: f32,
    // The lowest rank that is kept.
    floor: vec2<u32>,
}

fn rank_of(logit: f32, id: u32) -> vec2<u32> {
    return vec2(sort_key(logit), ~id);
}

fn keeps(draw: Draw, logit: f32, id: u32) -> bool {
    let rank = rank_of(logit, id);
    return allows(draw.pick, id) && (rank.x > draw.floor.x || (rank.x == draw.floor.x && rank.y >= draw.floor.y));
}

// Only an id that isn't allowed can be above the top, and the cap keeps its mass finite.
fn mass(draw: Draw, logit: f32) -> f32 {
    return exp(min((logit - draw.top) / draw.pick.temperature, 70.0));
}

fn kept_masses(draw: Draw, quad: u32) -> vec4<f32> {
    let four = logits[draw.pick.start + quad];
    var kept = vec4(0.0);
#repeat i 4
    kept[$i] = select(0.0, mass(draw, four[$i]), keeps(draw, four[$i], 4u * quad + $i));
#end
    return kept;
}

// With `unit` 0 every id weighs 1. Otherwise it weighs its mass times `unit`.
fn weight(draw: Draw, logit: f32, unit: f32) -> u32 {
    return select(u32(round(mass(draw, logit) * unit)), 1u, unit == 0.0);
}

// The lowest rank that has at most a budget's weight above it: top-k's if `unit` is 0, and otherwise top-p's.
fn raise_floor(thread: Thread, draw: Draw, unit: f32) -> vec2<u32> {
    var prefix = vec2(0u);
    var known = vec2(0u);
    var budget = draw.pick.top_k - 1u;
    for (var digit = 0u; digit < 8u; digit++) {
        let in_key = digit < 4u;
        let shift = 24u - 8u * (digit % 4u);
        atomicStore(&histogram[thread.index], 0u);
        workgroupBarrier();
        for (var quad = thread.index; 4u * quad < p.count; quad += THREADS) {
            let four = logits[draw.pick.start + quad];
            for (var i = 0u; i < 4u; i++) {
                let rank = rank_of(four[i], 4u * quad + i);
                if all((rank & known) == prefix) && keeps(draw, four[i], 4u * quad + i) {
                    let own = weight(draw, four[i], unit);
                    if own > 0u {
                        atomicAdd(&histogram[(select(rank.y, rank.x, in_key) >> shift) & 255u], own);
                    }
                }
            }
        }
        workgroupBarrier();
        var above = 0u;
        var total = 0u;
        for (var bin = 0u; bin < 256u; bin++) {
            let held = atomicLoad(&histogram[bin]);
            total += held;
            above += select(0u, held, bin > thread.index);
        }
        if digit == 0u && unit != 0.0 {
            budget = min(u32(draw.pick.top_p * f32(total)), total - 1u);
        }
        let own = atomicLoad(&histogram[thread.index]);
        if above <= budget && budget - above < own {
            found = vec4(thread.index, budget - above, own, 1u);
        } else if thread.index == 0u && budget >= total {
            found = vec4(0u);
        }
        let bin = workgroupUniformLoad(&found);
        if bin.w == 0u {
            return draw.floor;
        }
        let place = select(vec2(0u, 1u << shift), vec2(1u << shift, 0u), in_key);
        prefix |= place * bin.x;
        known |= place * 255u;
        budget = bin.y;
        // The ids matter only when the floor falls among equal logits.
        if digit == 3u && group_agrees(thread, budget + weight(draw, from_sort_key(prefix.x), unit) >= bin.z) {
            break;
        }
    }
    return vec2(prefix.x, select(prefix.y, max(prefix.y, draw.floor.y), prefix.x == draw.floor.x));
}

// A condition that every thread already has, in a form that compilers know is safe to put barriers under.
fn group_agrees(thread: Thread, holds: bool) -> bool {
    workgroupBarrier();
    if thread.index == 0u {
        found.x = u32(holds);
    }
    return workgroupUniformLoad(&found).x != 0u;
}

// The kept mass, and the mass of the ids that aren't allowed but keep their share.
fn tally(thread: Thread, draw: Draw) -> vec2<f32> {
    var own = vec4(0.0);
    for (var quad = thread.index; 4u * quad < p.count; quad += THREADS) {
        let four = logits[draw.pick.start + quad];
        for (var id = 4u * quad; id < min(4u * quad + 4u, p.count); id++) {
            let logit = four[id % 4u];
            if keeps(draw, logit, id) {
                own.x += mass(draw, logit);
            } else if allows(draw.pick, id) {
                own.y += 1.0;
            } else if sort_key(logit) >= draw.floor.x {
                own.z += mass(draw, logit);
            } else {
                own.w += mass(draw, logit);
            }
        }
    }
    let dropped = group_sum(thread, own.y);
    return vec2(group_sum(thread, own.x), group_sum(thread, own.z + select(0.0, own.w, dropped == 0.0)));
}

// The first kept id at which the running mass passes the random share, or the last with any mass.
fn draw_token(thread: Thread, draw: Draw) -> u32 {
    let quads = div_ceil(p.count, 4u);
    let first = thread.index * div_ceil(quads, THREADS);
    let end = min(first + div_ceil(quads, THREADS), quads);
    var own = 0.0;
    for (var quad = first; quad < end; quad++) {
        own += dot(kept_masses(draw, quad), vec4(1.0));
    }
    masses[thread.index] = own;
    workgroupBarrier();
    var before = 0.0;
    var total = 0.0;
    for (var other = 0u; other < THREADS; other++) {
        before = select(before, total, other == thread.index);
        total += masses[other];
    }
    // Every id with no more than the goal before it is a candidate, and the last of them is the token.
    let goal = draw.pick.random * total - before;
    var running = 0.0;
    var token = 0u;
    for (var quad = first; quad < end && running <= goal; quad++) {
        let kept = kept_masses(draw, quad);
#repeat i 4
        token = select(token, 4u * quad + $i, kept[$i] > 0.0 && running <= goal);
        running += kept[$i];
#end
    }
    return group_max(thread, token);
}

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let index = group_index(thread);
    if index >= p.groups {
        return;
    }
    let pick = pick_record(index);
    if pick.start == NONE {
        return;
    }
    var own = empty_summary();
    for (var span = thread.index; span < p.spans; span += THREADS) {
        own = join(own, summaries[index * p.spans + span]);
    }
    let summary = join_group(thread, own);
    let spoiled = group_agrees(thread, summary.sum <= 0.0);
    var token = summary.best_id;
    var confidence = 0.0;
    let samples = pick.temperature > 0.0 && !spoiled;
    if samples {
        var draw = Draw(pick, from_sort_key(summary.best), vec2(0u));
        if pick.top_k < p.count {
            draw.floor = raise_floor(thread, draw, 0.0);
        }
        if pick.top_p < 1.0 {
            draw.floor = raise_floor(thread, draw, 2147483648.0 / tally(thread, draw).x);
        }
        token = draw_token(thread, draw);
        let shares = tally(thread, draw);
        confidence = mass(draw, logit_of(pick, token)) / (shares.x + shares.y);
    }
    if !(samples && pick.filtered_confidence) {
        confidence = exp(logit_of(pick, token) - summary.top) / summary.sum;
    }
    if thread.index == 0u {
        picked[index] = vec2(token, select(bitcast<u32>(confidence), 0x7fc00000u, spoiled));
    }
}
