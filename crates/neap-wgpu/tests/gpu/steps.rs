//! What a step asks of the device.

use neap_ir::{Backend, CompileOptions, Confidence, Pick, Sampling};
use neap_wgpu::{Counters, Options};

use crate::model::{network, step};
use crate::open;

const SAMPLED: Pick = Pick {
    sampling: Some(Sampling {
        temperature: 0.8,
        top_k: Some(50),
        top_p: Some(0.9),
        random: 0.5,
        confidence: Confidence::Filtered,
    }),
    ..Pick::GREEDY
};

#[test]
fn a_step_is_one_submit_that_allocates_nothing_and_reads_back_only_its_picks() {
    let Some(gpu) = open(Options::default()) else { return };
    let mut program = gpu.compile(&network(16), CompileOptions::default()).unwrap();
    program.reserve_pages(4).unwrap();
    let before = gpu.counters();
    program.run(&step(0, 1, 0)).unwrap();
    assert_eq!((gpu.counters() - before).compilations, 0);

    let lean = |before: Counters, picks: u64| {
        let used = gpu.counters() - before;
        assert_eq!((used.submits, used.read_back_bytes, used.allocations, used.compilations), (1, 8 * picks, 0, 0));
    };
    for (index, masked, pick) in [(0, 32, Pick::GREEDY), (1, 16, Pick::GREEDY), (2, 32, SAMPLED), (3, 1, SAMPLED)] {
        let (mut batch, before) = (step(index, masked, masked), gpu.counters());
        batch.picks.fill(pick);
        assert_eq!(program.run(&batch).unwrap().picked.len(), masked as usize);
        lean(before, masked.into());
    }
    let before = gpu.counters();
    program.repick(&[(0, SAMPLED), (0, Pick::GREEDY)]).unwrap();
    lean(before, 2);
}

#[test]
fn dispatches_do_not_grow_with_the_experts() {
    let Some(gpu) = open(Options::default()) else { return };
    let dispatches = [4, 200].map(|experts| {
        let mut program = gpu.compile(&network(experts), CompileOptions::default()).unwrap();
        program.reserve_pages(4).unwrap();
        let before = gpu.counters();
        program.run(&step(0, 16, 0)).unwrap();
        (gpu.counters() - before).dispatches
    });
    // 17 for each layer, and then selecting, rounding, the head and the two that pick.
    assert_eq!(dispatches, [2 * 17 + 5; 2]);
}

#[test]
fn a_profile_covers_every_dispatch_and_changes_no_result() {
    let Some(gpu) = open(Options::default()) else { return };
    let [(plain, none, _), (profiled, profile, dispatches)] = [false, true].map(|profile| {
        let mut program = gpu.compile(&network(2), CompileOptions { profile, ..CompileOptions::default() }).unwrap();
        program.reserve_pages(4).unwrap();
        let before = gpu.counters();
        let output = program.run(&step(0, 16, 0)).unwrap().clone();
        (output, program.take_profile(), (gpu.counters() - before).dispatches)
    });
    assert_eq!((plain, none), (profiled, vec![]));
    assert_eq!(profile.iter().map(|op| op.calls).sum::<u64>(), dispatches);
    // Both experts of both layers are used. Each has 128 rows that are padded to 256 values, in 272 bytes.
    let experts = profile.iter().find(|op| op.name == "experts").unwrap();
    assert_eq!(experts.bytes, 4 * 128 * 272);
    assert_eq!(experts.float_macs + experts.integer_macs, 2 * 32 * 2 * 3 * 32 * 64);
}

#[test]
fn passes_may_be_submitted_without_waiting_and_from_several_threads() {
    let Some(gpu) = open(Options::default()) else { return };
    let run = |waits: bool| {
        let mut program = gpu.compile(&network(4), CompileOptions::default()).unwrap();
        program.reserve_pages(4).unwrap();
        for index in 0..4 {
            program.submit(&step(index, 8, index as u32)).unwrap();
            if waits {
                program.wait().unwrap();
            }
        }
        program.wait().unwrap().clone()
    };
    let expected = run(true);
    std::thread::scope(|scope| {
        for waits in [false, true, false] {
            let (run, expected) = (&run, &expected);
            scope.spawn(move || assert_eq!(&run(waits), expected));
        }
    });
}
