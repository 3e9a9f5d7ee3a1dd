//! Dense products with every type of matrix.

use neap_ir::{Mlp, Precision};
use neap_quant::{DType, HostTensor};

use crate::data::{UNLIMITED, extreme_matrix, tensor};
use crate::report::{Outcome, Suite};
use crate::trial::{Net, Setup, batch_of, score};

/// Four row lengths that the type allows and that suit no vector width, the last beyond 2,048.
pub fn awkward_sizes(dtype: DType) -> [usize; 4] {
    match dtype.block_len() {
        1 => [7, 33, 259, 2051],
        32 => [32, 96, 288, 2080],
        _ => [256, 256, 768, 2304],
    }
}

pub fn check_row_counts(net: Net, setup: &Setup, counts: &[u32]) -> Outcome {
    let mut trial = net.start(setup)?;
    counts.iter().try_for_each(|&rows| trial.check(&batch_of(0..rows)).map(drop))
}

pub fn linear(suite: &mut Suite) {
    for dtype in DType::ALL {
        let [tiny, small, medium, long] = awkward_sizes(dtype);
        let shapes: [(usize, usize, &[u32]); 5] = [
            (tiny, 37, &[261, 1]),
            (small, 133, &[3, 6, 7, 16, 17, 70]),
            (medium, 67, &[1, 2, 4, 9, 32]),
            (long, 19, &[1, 5, 33]),
            (512, 1, &[8, 13]),
        ];
        for (cols, outputs, counts) in shapes {
            suite.case(format!("{dtype}, {outputs} by {cols}"), |setup, data| {
                let rows = counts.iter().copied().max().unwrap_or(1) as usize;
                let (mut net, x) = Net::embedding(data.activations(rows, cols))?;
                net.op(|graph| graph.linear(x, data.matrix(dtype, outputs, cols), None))?;
                check_row_counts(net, setup, counts)
            });
        }
        suite.case(format!("{dtype} from its encoder, with a bias and a residual"), |setup, data| {
            let (mut net, x) = Net::embedding(data.activations(11, small))?;
            let residual = net.op(|graph| graph.embed(data.table(11, 45)))?;
            let weight = tensor(dtype, 45, small, &data.values(45 * small, 0.1));
            let product = net.0.linear(x, weight, Some(data.values(45, 1.0)))?;
            net.op(|graph| graph.add(residual, product))?;
            check_row_counts(net, setup, &[11, 1])
        });
    }
}

/// Rows of 1, of -1, and of both in runs of 1, 2, 4 and 32, times `size`.
fn constant_rows(rows: usize, cols: usize, size: f32) -> HostTensor {
    let negative = |row: usize, col: usize| [0, 1, col, col / 2, col / 4, col / 32][row % 6] % 2 == 1;
    let values: Vec<f32> = (0..rows * cols).map(|i| if negative(i / cols, i % cols) { -size } else { size }).collect();
    tensor(DType::F32, rows, cols, &values)
}

pub fn extremes(suite: &mut Suite) {
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.is_quantised()) {
        for cols in [256, awkward_sizes(dtype)[3], 9216] {
            suite.case(format!("{dtype}, {cols} columns"), |setup, _| {
                let (mut net, x) = Net::embedding(constant_rows(18, cols, 3.0))?;
                net.op(|graph| graph.linear(x, extreme_matrix(dtype, 17, cols), None))?;
                check_row_counts(net, setup, if cols > 4096 { &[6] } else { &[2, 18] })
            });
        }
        // Only integer sums can overflow, and only their bound covers errors that all have one sign.
        suite.case_in(Precision::Fast, format!("{dtype} experts"), |setup, data| {
            let (mut net, x) = Net::embedding(constant_rows(2, 256, 1.0))?;
            let routing =
                net.op(|graph| graph.route(x, data.matrix(DType::F32, 1, 256), data.router(1, 1, UNLIMITED)))?;
            let extreme = extreme_matrix(dtype, 256, 256);
            let expert = Mlp { gate: extreme.clone(), up: extreme, down: data.matrix(dtype, 256, 256) };
            net.op(|graph| graph.experts(x, routing, vec![expert], None))?;
            check_row_counts(net, setup, &[2])
        });
    }
    for dtype in DType::ALL {
        suite.case(format!("{dtype}, sums and inputs above 65,504"), |setup, data| {
            let mut values = vec![300.0; 40 * 512];
            values[512..].iter_mut().zip(data.values(39 * 512, 1e5)).for_each(|(value, random)| *value = random);
            let (mut net, x) = Net::embedding(tensor(DType::F32, 40, 512, &values))?;
            let weights: Vec<f32> = data.gains(9 * 512).iter().map(|gain| gain * 2.0).collect();
            net.op(|graph| graph.linear(x, tensor(dtype, 9, 512, &weights), None))?;
            check_row_counts(net, setup, &[1, 40])
        });
    }
}

pub fn mlp(suite: &mut Suite) {
    let mut case = |types: [DType; 3], hidden: usize, width: usize, counts: &[u32]| {
        suite.case(format!("{types:?}, {hidden} by {width}"), |setup, data| {
            let (mut net, x) = Net::embedding(data.activations(70, hidden))?;
            let mut y = net.0.mlp(x, data.mlp(types, hidden, width))?;
            if counts.len() > 1 {
                y = net.0.add(x, y)?;
            }
            net.op(|_| Ok(y))?;
            check_row_counts(net, setup, counts)
        });
    };
    for dtype in DType::ALL {
        let [tiny, small, medium, long] = awkward_sizes(dtype);
        case([dtype; 3], small, medium.min(256 + medium % 256), &[1, 35]);
        case([dtype; 3], tiny, long, &[2]);
    }
    case([DType::Q4K, DType::Q6K, DType::Q5_0], 256, 96, &[3, 70]);
    case([DType::BF16, DType::Q8_0, DType::F16], 96, 45, &[3, 70]);
    case([DType::F32, DType::F16, DType::Q4K], 45, 256, &[3, 70]);
}

pub fn head(suite: &mut Suite) {
    for dtype in DType::ALL {
        let [_, small, _, long] = awkward_sizes(dtype);
        for (cols, vocabulary, steps) in [(small, 517, [40, 3, 1]), (long, 21, [40, 13, 7])] {
            suite.case(format!("{dtype}, {vocabulary} by {cols}"), |setup, data| {
                let (mut net, x) = Net::embedding(data.activations(37, cols))?;
                net.head(x, data.matrix(dtype, vocabulary, cols))?;
                let (mut trial, mut batch) = (net.start(setup)?, batch_of(0..37));
                steps.into_iter().try_for_each(|step| {
                    score(&mut batch, (0..37).step_by(step));
                    trial.check(&batch).map(drop)
                })
            });
        }
    }
}
