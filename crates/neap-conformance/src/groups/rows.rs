//! Ops that work on one row at a time.

use neap_ir::{HeadNorms, Heads, Rotary};
use neap_quant::DType;

use super::products::awkward_sizes;
use crate::report::Suite;
use crate::trial::{Net, batch_of};

pub fn rotary(count: usize, amplitude: f32) -> Rotary {
    Rotary { frequencies: (0..count).map(|i| 600_000_f32.powf(-(i as f32) / count as f32)).collect(), amplitude }
}

pub fn rows(suite: &mut Suite) {
    for dtype in DType::ALL {
        suite.case(format!("embed {dtype}"), |setup, data| {
            for cols in awkward_sizes(dtype) {
                let (net, _) = Net::embedding(data.matrix(dtype, 13, cols))?;
                net.start(setup)?.check(&batch_of([12, 0, 5, 5, 1]))?;
            }
            Ok(())
        });
    }
    for cols in [1, 7, 64, 259, 2051] {
        suite.case(format!("norm, add and select, {cols} columns"), |setup, data| {
            let (mut net, x) = Net::embedding(data.activations(70, cols))?;
            let normed = net.op(|graph| graph.norm(x, data.gains(cols), 1e-6))?;
            let sum = net.op(|graph| graph.add(x, normed))?;
            let selected = net.op(|graph| graph.select(sum))?;
            let doubled = net.op(|graph| graph.add(selected, selected))?;
            net.op(|graph| graph.norm(doubled, data.gains(cols), 0.25))?;
            let mut trial = net.start(setup)?;
            for (rows, scored) in [(1, vec![0]), (70, vec![0, 2, 3, 33, 69]), (9, vec![])] {
                trial.check(&neap_ir::Batch { scored, ..batch_of(0..rows) })?;
            }
            Ok(())
        });
    }
    let shapes =
        [(4, 2, 128, 32, 1.0), (3, 1, 10, 5, 1.2), (2, 2, 37, 3, 1.0), (1, 1, 256, 128, 1.0), (2, 1, 8, 0, 1.0)];
    for (query, kv, size, frequencies, amplitude) in shapes {
        let (heads, rotary) = (Heads { query, kv, size }, rotary(frequencies, amplitude));
        suite.case(format!("rope {heads:?}"), |setup, data| {
            let (mut net, x) = Net::embedding(data.activations(35, heads.fused_cols()))?;
            let norms = HeadNorms { query: data.gains(size), key: data.gains(size), eps: 1e-6 };
            net.op(|graph| graph.rope(x, heads, Some(norms), &rotary))?;
            let selected = net.op(|graph| graph.select(x))?;
            net.op(|graph| graph.rope(selected, heads, None, &rotary))?;
            let mut batch = batch_of(0..35);
            batch.positions[20..].copy_from_slice(&data.tokens(15, 131_072));
            batch.scored = vec![1, 3, 21, 34];
            net.start(setup)?.check(&batch).map(drop)
        });
    }
}
