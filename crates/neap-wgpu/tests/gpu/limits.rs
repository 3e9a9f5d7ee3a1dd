//! Sizes past a device's limits, which small models hide.

use neap_ir::{Backend, Batch, CompileOptions, Error, GraphBuilder, Pick, Precision};
use neap_quant::{DType, HostTensor};
use neap_wgpu::{Gpu, Options};

use crate::model::{matrix, network, step};
use crate::open;

fn with_bindings_of(bytes: u64) -> Option<Gpu> {
    open(Options { binding_limit: Some(bytes), ..Options::default() })
}

fn scoring(tokens: &[u32]) -> Batch {
    let mut batch = Batch {
        scored: (0..tokens.len() as u32).collect(),
        picks: vec![Pick::GREEDY; tokens.len()],
        ..Batch::default()
    };
    batch.push(tokens, 0, 32, &[]);
    batch
}

#[test]
fn the_last_id_of_the_real_vocabulary_wins_under_a_128_mib_binding_limit() {
    const IDS: usize = 157_184;
    let Some(gpu) = with_bindings_of(128 << 20) else { return };
    // With 256 columns the head passes the limit, and with 220 rows the logits do.
    for (cols, rows) in [(256, 2), (1, 220)] {
        let mut values = vec![0.01; IDS * cols];
        values[(IDS - 1) * cols..].fill(0.5);
        let table = HostTensor::from_f32(DType::F32, &[IDS, cols], &values).unwrap();
        let mut graph = GraphBuilder::new();
        let x = graph.embed(table.clone()).unwrap();
        let scored = graph.select(x).unwrap();
        graph.head(scored, table).unwrap();
        let mut program = gpu.compile(&graph.finish().unwrap(), CompileOptions::default()).unwrap();
        let picked = &program.run(&scoring(&vec![IDS as u32 - 1; rows])).unwrap().picked;
        assert_eq!(picked.iter().map(|picked| picked.token).collect::<Vec<_>>(), vec![IDS as u32 - 1; rows]);
    }
}

#[test]
fn splitting_matrices_experts_and_logits_changes_no_bit() {
    let (Some(whole), Some(split)) = (open(Options::default()), with_bindings_of(128 << 10)) else { return };
    for precision in [Precision::Fast, Precision::Exact] {
        let [expected, actual] = [&whole, &split].map(|gpu| {
            let mut program = gpu.compile(&network(11), CompileOptions { precision, profile: false }).unwrap();
            program.reserve_pages(4).unwrap();
            let before = gpu.counters();
            let output = program.run(&Batch { read_logits: true, ..step(0, 27, 1) }).unwrap().clone();
            let without =
                |row: u32| (row, Pick { banned: [Some(output.picked[row as usize].token); 3], ..Pick::GREEDY });
            let again = program.repick(&[without(26), without(0), without(12)]).unwrap().to_vec();
            ((output, again), (gpu.counters() - before).dispatches)
        });
        assert!(expected.0 == actual.0, "{precision:?}");
        assert!(actual.1 > expected.1 + 20, "nothing was split");
    }
}

#[test]
fn more_workgroups_than_one_side_of_a_dispatch_holds() {
    let Some(gpu) = open(Options::default()) else { return };
    let mut graph = GraphBuilder::new();
    let x = graph.embed(matrix(DType::F32, 7, 3, 0)).unwrap();
    let heads = neap_ir::Heads { query: 1, kv: 1, size: 1 };
    let same = graph.rope(x, heads, None, &neap_ir::Rotary { frequencies: vec![], amplitude: 1.0 }).unwrap();
    [x, same].into_iter().try_for_each(|value| graph.tap("rows", value)).unwrap();
    let mut batch = Batch { read_taps: true, ..Batch::default() };
    batch.push(&(0..22_000).map(|row| row % 7).collect::<Vec<u32>>(), 0, 32, &[]);
    let mut program = gpu.compile(&graph.finish().unwrap(), CompileOptions::default()).unwrap();
    let taps = &program.run(&batch).unwrap().taps;
    assert!(taps[0] == taps[1]);
}

#[test]
fn a_model_that_does_not_fit_is_refused_before_loading() {
    let Some(gpu) = open(Options { memory_limit: Some(1_000_000), ..Options::default() }) else { return };
    let (graph, before) = (network(64), gpu.counters());
    let Err(Error::OutOfMemory(message)) = gpu.compile(&graph, CompileOptions::default()) else {
        panic!("it was loaded")
    };
    let needed = Gpu::weight_bytes(&graph) + (64 << 20);
    assert!(message.contains(&format!("needs {needed} bytes")) && message.contains("1000000 bytes"), "{message}");
    assert_eq!(gpu.counters(), before);
}

#[test]
fn a_cache_or_batch_that_does_not_fit_is_an_error_and_the_program_stays_usable() {
    let Some(gpu) = with_bindings_of(128 << 10) else { return };
    let mut program = gpu.compile(&network(4), CompileOptions::default()).unwrap();
    program.reserve_pages(4).unwrap();
    let expected = program.run(&step(0, 4, 0)).unwrap().clone();
    for pages in [33, usize::MAX] {
        assert!(
            matches!(program.reserve_pages(pages), Err(Error::OutOfMemory(message)) if message.contains("KV cache"))
        );
    }
    let mut large = Batch::default();
    large.push(&[5; 128], 0, 32, &[0, 1, 2, 3]);
    assert!(matches!(program.submit(&large), Err(Error::OutOfMemory(message)) if message.contains("128 rows")));
    assert!(program.wait().is_err());
    assert_eq!(program.run(&step(0, 4, 0)).unwrap(), &expected);
}
