use std::collections::VecDeque;

use neap_experts::{
    Counters, ExpertId, Hardware, Layout, Options, Phase, Placement, Policy, Scenario, SlotState, TracePass, simulate,
};
use proptest::prelude::*;

fn filled(layout: &Layout, per_layer: usize, options: Options) -> Placement {
    let mut placement = Placement::new(layout, per_layer, &options);
    placement.fill(|_, _| Ok::<_, ()>(())).unwrap();
    placement
}

/// Runs one layer of six experts and two slots. Returns the residents after each step, and the counters.
fn tide(jump_steps: usize) -> (Vec<Vec<usize>>, Counters) {
    let options = Options { policy: Some(Policy::Tide), jump_steps: Some(jump_steps), ..Options::default() };
    let (mut placement, mut counters) = (filled(&Layout::uniform(1, 6, 100), 2, options), Counters::default());
    let steps = [
        (0, 0, [0, 1, 3, 0, 0, 0]),
        (0, 1, [0, 0, 0, 4, 0, 0]),
        (1, 0, [0, 0, 1, 1, 2, 0]),
        (1, 1, [3, 0, 0, 0, 1, 0]),
        (1, 2, [1, 0, 0, 0, 0, 3]),
        (1, 3, [0, 2, 0, 0, 0, 2]),
    ];
    let step = |(block, step, counts): (usize, usize, [u32; 6])| {
        placement.begin_pass(&[Phase { block, step, ..Phase::default() }]);
        for (_, slot) in placement.route(0, &counts, &[], &Hardware::default().costs(), &mut counters).arriving() {
            placement.land(slot, true, &mut counters);
        }
        (0..6).filter(|&expert| placement.slots().masks()[0][expert]).collect()
    };
    (steps.map(step).into(), counters)
}

#[test]
fn tide_promotes_as_worked_out_by_hand() {
    // From {0, 1}. The second step has one target, and the tie between the idle 1 and 2 evicts 1. In the third, 2 and 3
    // tie for the second place, which 2 takes.
    let (residents, counters) = tide(1);
    assert_eq!(residents, [[1, 2], [2, 3], [2, 4], [0, 4], [0, 5], [1, 5]]);
    assert_eq!((counters.promotions, counters.demotions, counters.gpu_tokens, counters.cpu_tokens), (6, 6, 23, 1));

    // The first block refreshes throughout, and the second on its steps 0 and 3.
    let (residents, counters) = tide(3);
    assert_eq!(residents, [[1, 2], [2, 3], [2, 4], [2, 4], [2, 4], [1, 5]]);
    assert_eq!((counters.promotions, counters.demotions, counters.gpu_tokens, counters.cpu_tokens), (5, 5, 16, 8));
    assert_eq!((counters.gpu_calls, counters.cpu_calls), (8, 4));
}

/// Two layers of 64 experts: the first keeps to 24 of them, and the second to 8.
fn uneven_trace() -> Vec<TracePass> {
    let layer = |used: u32| (0..24).map(|row| vec![63 - row % used]).collect();
    (0..48)
        .map(|at| TracePass { block: at / 12, step: at % 12, prefill: false, experts: vec![layer(24), layer(8)] })
        .collect()
}

fn run(trace: &[TracePass], hardware: Hardware, policy: Policy) -> neap_experts::Simulated {
    let options = Options { policy: Some(policy), ..Options::default() };
    simulate(trace, &hardware, &Scenario { experts: 64, gpu_experts: 16, ram_experts: None, options, overlap: true })
        .unwrap()
}

#[test]
fn adaptive_lends_slots_between_layers() {
    let [adaptive, tide, fixed] = Policy::ALL.map(|policy| run(&uneven_trace(), Hardware::default(), policy));
    assert!(adaptive.counters.promotions > 16 + 8 && tide.counters.promotions == 16 + 8);
    assert!(adaptive.step_seconds < tide.step_seconds && tide.step_seconds < fixed.step_seconds);
}

#[test]
fn adaptive_moves_nothing_that_would_not_repay_its_copy() {
    let slow_bus = Hardware { bus_speed: 1e6, ..Hardware::default() };
    let slow_gpu = Hardware { gpu_speed: 1e9, ..Hardware::default() };
    for hardware in [slow_bus, slow_gpu] {
        assert_eq!(run(&uneven_trace(), hardware, Policy::Adaptive).counters.promotions, 0);
    }
}

#[test]
fn adaptive_streams_a_prefill_through_fewer_slots_than_it_has_experts() {
    let experts = vec![(0..8192).map(|row| vec![row % 64]).collect(); 8];
    let trace = [TracePass { prefill: true, experts, ..TracePass::default() }];
    let [adaptive, _, fixed] = Policy::ALL.map(|policy| run(&trace, Hardware::default(), policy));
    assert!(adaptive.counters.gpu_calls > 2 * 8 * 16 && adaptive.step_seconds < fixed.step_seconds / 2.0);
}

/// Four layers of mini, routed by the recipe of `tools/routing.py`.
fn drifting_trace(carry: f32) -> Vec<TracePass> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut normals = |count: usize| -> Vec<f32> {
        let mut one = || (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos();
        (0..count).map(|_| one()).collect()
    };
    let mut trace =
        Vec::from_iter((0..144).map(|at| TracePass { block: at / 12, step: at % 12, ..TracePass::default() }));
    for _ in 0..4 {
        let (popularity, mut topic) = (normals(256), normals(256));
        for block in trace.chunks_mut(12) {
            topic
                .iter_mut()
                .zip(normals(256))
                .for_each(|(old, new)| *old = carry * *old + (1.0 - carry * carry).sqrt() * new);
            let tokens = [normals(32 * 256), normals(32 * 256)];
            for pass in block {
                let row = |row: usize| {
                    let (token, jitter) = (&tokens[usize::from(pass.step > row % 12)][256 * row..], normals(256));
                    let rank =
                        |e: usize| (0.6 * popularity[e] + 0.8 * (topic[e] + token[e]) + 0.1 * jitter[e], e as u32);
                    let mut ranks = Vec::from_iter((0..256).map(rank));
                    ranks.select_nth_unstable_by(8, |a, b| b.0.total_cmp(&a.0)).0.iter().map(|rank| rank.1).collect()
                };
                let rows = (0..32).map(row).collect();
                pass.experts.push(rows);
            }
        }
    }
    trace
}

#[test]
fn adaptive_beats_tide_at_its_best_interval_even_if_that_overlaps_its_work() {
    let hardware = Hardware { dense_bytes: 0.49e9 * 4.0 / 19.0, ..Hardware::default() };
    for carry in [0.3, 0.8] {
        let trace = drifting_trace(carry);
        for gpu_experts in [16, 64, 128] {
            let time = |policy, jump_steps| {
                let options = Options { policy: Some(policy), jump_steps, ..Options::default() };
                let scenario = Scenario { experts: 256, gpu_experts, ram_experts: None, options, overlap: true };
                simulate(&trace, &hardware, &scenario).unwrap().step_seconds
            };
            let tide = [1, 2, 3, 4, 6, 12].map(|steps| time(Policy::Tide, Some(steps)));
            let share = time(Policy::Adaptive, None) / tide.into_iter().fold(f64::INFINITY, f64::min);
            assert!(share < if gpu_experts == 64 { 0.8 } else { 1.0 }, "{share} with {gpu_experts} and {carry}");
        }
    }
}

#[test]
fn adaptive_gains_over_a_file_tier_that_is_large_or_tiny() {
    let trace = drifting_trace(0.8);
    for (gpu_experts, in_ram) in [(37, 113), (120, 1)] {
        let [adaptive, tide, fixed] = Policy::ALL.map(|policy| {
            let options = Options { policy: Some(policy), ..Options::default() };
            let scenario = Scenario { experts: 256, gpu_experts, ram_experts: Some(in_ram), options, overlap: true };
            simulate(&trace, &Hardware::default(), &scenario).unwrap().step_seconds
        });
        assert!(adaptive < tide.min(fixed), "{adaptive}, {tide} and {fixed} with {gpu_experts} and {in_ram}");
    }
}

#[test]
fn the_simulator_adds_up_its_stated_speeds() {
    let trace = [TracePass { experts: vec![vec![vec![0, 1, 62, 63]]], ..TracePass::default() }];
    let options = Options { policy: Some(Policy::Static), ..Options::default() };
    let microseconds = |ram_experts, overlap| {
        let scenario = Scenario { experts: 64, gpu_experts: 16, ram_experts, options, overlap };
        (1e6 * simulate(&trace, &Hardware::default(), &scenario).unwrap().step_seconds).round()
    };
    // Dense weights take 1633.3 µs, two experts 12.7 on the GPU, 40 + 76 on the CPU and 1266.7 from the disk.
    assert_eq!(
        [microseconds(None, false), microseconds(None, true), microseconds(Some(1), true)],
        [1762.0, 1749.0, 2978.0]
    );
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn slots_are_never_overdrawn_read_while_loading_or_reused_while_pinned(
        policy in proptest::sample::select(&Policy::ALL[..]),
        per_layer in 0..6_usize,
        cap in proptest::option::of(0..8_usize),
        seed: u64,
    ) {
        let mut layout = Layout::uniform(3, 12, 1_900_000);
        layout.layers[1].class = 1;
        let options = Options { policy: Some(policy), max_gpu_experts_per_layer: cap, jump_steps: Some(2), ..Options::default() };
        let (mut placement, mut counters) = (filled(&layout, per_layer, options), Counters::default());
        let residents = |placement: &Placement| placement.slots().masks().concat().into_iter().filter(|&is| is).count() as u64;
        let (first, mut pairs, mut copies) = (residents(&placement), 0, VecDeque::new());
        let mut random = fastrand::Rng::with_seed(seed);
        for at in 0..60 {
            let layer = at % 3;
            placement.begin_pass(&[Phase { block: at / 12, step: at / 3 % 4, ..Phase::default() }]);
            let counts: Vec<u32> = (0..12).map(|_| random.u32(..60).saturating_sub(30)).collect();
            let unread = Vec::from_iter((0..12).filter(|_| random.u8(..4) == 0));
            let decision = placement.route(layer, &counts, &unread, &Hardware::default().costs(), &mut counters);
            pairs += u64::from(counts.iter().sum::<u32>());

            let slots = placement.slots();
            for &(expert, slot) in &decision.ready {
                prop_assert_eq!(slots.states()[slot], SlotState::Ready(ExpertId { layer, expert }));
                prop_assert!((0..3).flat_map(|layer| slots.reusable(layer)).all(|(other, _)| other != slot));
            }
            let mut served: Vec<_> = decision.ready.iter().copied().chain(decision.arriving()).map(|(expert, _)| expert).collect();
            served.extend(&decision.host);
            served.sort_unstable();
            prop_assert_eq!(served, Vec::from_iter((0..12).filter(|&expert| counts[expert] > 0)));
            let most = if policy == Policy::Adaptive { cap.unwrap_or(12) } else { per_layer };
            prop_assert!((0..3).all(|layer| slots.held(layer) <= most));
            prop_assert!((0..3).map(|layer| slots.held(layer)).sum::<usize>() <= 3 * per_layer);

            for promotion in &decision.moves {
                prop_assert!(!copies.contains(&promotion.slot));
                copies.push_back(promotion.slot);
            }
            while decision.arriving().any(|(_, slot)| copies.contains(&slot)) || !copies.is_empty() && random.bool() {
                placement.land(copies.pop_front().unwrap(), random.u8(..8) > 0, &mut counters);
            }
            prop_assert_eq!(first + counters.promotions, residents(&placement) + counters.demotions);
            prop_assert_eq!(counters.cpu_tokens + counters.gpu_tokens, pairs);
        }
    }
}
