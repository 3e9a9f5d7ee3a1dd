//! Routers and routed experts.

use neap_ir::{Batch, Limit, Router};
use neap_quant::DType;

use super::products::{awkward_sizes, check_row_counts};
use crate::data::{UNLIMITED, tensor};
use crate::report::Suite;
use crate::trial::{Net, batch_of};

/// Sequences that start and end inside blocks, one of them empty.
fn ragged() -> Batch {
    let mut batch = Batch::default();
    for (tokens, first_slot) in [(0..5, 0), (5..75, 27), (75..75, 3), (75..107, 64), (107..108, 31)] {
        batch.push(&tokens.collect::<Vec<u32>>(), first_slot, 32, &[]);
    }
    batch
}

pub fn routing(suite: &mut Suite) {
    let routers = [
        (256, 8, Limit::Groups { count: 8, kept: 4 }, DType::F32, 64),
        (256, 8, Limit::Block { size: 32, capacity: 48 }, DType::BF16, 64),
        (15, 3, Limit::Groups { count: 5, kept: 2 }, DType::F16, 37),
        (7, 2, Limit::Groups { count: 7, kept: 3 }, DType::Q8_0, 96),
        (9, 1, UNLIMITED, DType::Q4K, 256),
        (5, 5, UNLIMITED, DType::F32, 2051),
        (13, 3, Limit::Block { size: 4, capacity: 5 }, DType::F32, 33),
        (6, 2, Limit::Block { size: 48, capacity: 9 }, DType::F32, 33),
        (300, 4, Limit::Block { size: 5, capacity: 4 }, DType::F32, 16),
    ];
    for (experts, top_k, limit, dtype, cols) in routers {
        suite.case(format!("{top_k} of {experts}, {limit:?}, {dtype}"), |setup, data| {
            let (mut net, x) = Net::embedding(data.table(108, cols))?;
            let (gate, router) = (data.matrix(dtype, experts, cols), data.router(experts, top_k, limit));
            net.op(|graph| graph.route(x, gate.clone(), Router { normalise: false, scale: 1.0, ..router.clone() }))?;
            let input = if let Limit::Groups { .. } = limit { net.op(|graph| graph.select(x))? } else { x };
            net.op(|graph| graph.route(input, gate, router))?;
            let mut trial = net.start(setup)?;
            trial.check(&Batch { scored: vec![0], ..batch_of([3]) })?;
            trial.check(&Batch { scored: (1..108).step_by(3).collect(), ..ragged() }).map(drop)
        });
        suite.case(format!("ties, {top_k} of {experts}, {limit:?}"), |setup, data| {
            let (mut net, x) = Net::embedding(tensor(DType::F32, 9, cols, &vec![0.0; 9 * cols]))?;
            let bias = (0..experts).map(|expert| if expert % 4 == 3 { 0.25 } else { 0.0 }).collect();
            let router = Router { bias, ..data.router(experts, top_k, limit) };
            net.op(|graph| graph.route(x, data.matrix(dtype, experts, cols), router))?;
            check_row_counts(net, setup, &[9])
        });
    }
}

/// One routed layer. Expert `i` has the types `types[i % types.len()]`.
struct Layer<'a> {
    types: &'a [[DType; 3]],
    experts: usize,
    top_k: usize,
    hidden: usize,
    width: usize,
    shared: Option<usize>,
}

impl Layer<'_> {
    fn check(&self, suite: &mut Suite, counts: &[u32]) {
        let &Self { types, experts, top_k, hidden, width, shared } = self;
        suite.case(format!("{top_k} of {experts} {types:?}, {hidden} by {width}"), |setup, data| {
            let rows = counts.iter().copied().max().unwrap_or(1) as usize;
            let (mut net, x) = Net::embedding(data.activations(rows, hidden))?;
            let (gate, router) = (data.matrix(DType::F32, experts, hidden), data.router(experts, top_k, UNLIMITED));
            let routing = net.op(|graph| graph.route(x, gate, router))?;
            let experts = (0..experts).map(|index| data.mlp(types[index % types.len()], hidden, width)).collect();
            let mut y = net.0.experts(x, routing, experts, shared.map(|width| data.mlp(types[0], hidden, width)))?;
            if shared.is_some() {
                y = net.0.add(x, y)?;
            }
            net.op(|_| Ok(y))?;
            check_row_counts(net, setup, counts)
        });
    }
}

pub fn experts(suite: &mut Suite) {
    use DType::{BF16, F16, F32, IQ4XS, Q2K, Q3K, Q4_0, Q4K, Q5_0, Q5K, Q6K, Q8_0};
    for dtype in DType::ALL {
        let [_, small, medium, _] = awkward_sizes(dtype);
        let width = medium.min(256 + medium % 256);
        Layer { types: &[[dtype; 3]], experts: 5, top_k: 2, hidden: small, width, shared: None }
            .check(suite, &[1, 5, 19]);
    }
    let mixed = [[Q4K, Q4K, Q6K], [Q5K, Q8_0, F16], [BF16, Q4_0, Q2K], [F32, F32, F32], [Q3K, IQ4XS, Q5_0]];
    Layer { types: &mixed, experts: 7, top_k: 3, hidden: 256, width: 256, shared: Some(256) }.check(suite, &[2, 21]);
    Layer { types: &mixed[..1], experts: 3, top_k: 1, hidden: 2304, width: 256, shared: Some(256) }.check(suite, &[4]);
    Layer { types: &mixed[..1], experts: 2, top_k: 1, hidden: 256, width: 512, shared: None }.check(suite, &[75]);
    Layer { types: &[[Q8_0; 3]], experts: 256, top_k: 8, hidden: 32, width: 32, shared: Some(96) }
        .check(suite, &[32, 1]);
    Layer { types: &[[Q4_0; 3]], experts: 3, top_k: 2, hidden: 96, width: 32, shared: Some(32) }
        .check(suite, &[7, 301]);
    Layer { types: &[[BF16; 3]], experts: 3, top_k: 3, hidden: 37, width: 13, shared: Some(26) }
        .check(suite, &[290, 3]);
}
