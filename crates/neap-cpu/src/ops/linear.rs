//! One matrix times every row.
#![allow(unsafe_code)]

use neap_ir::Precision;
use neap_quant::HostTensor;

use crate::matmul::{Cut, Finished, Inputs, Product, Schedule};
use crate::simd::math::add_scaled;
use crate::team::Grid;
use crate::workspace::Context;

/// The working space of every op that has a matrix.
#[derive(Default)]
pub(crate) struct Products {
    pub(crate) schedule: Schedule,
    pub(crate) inputs: Inputs,
    /// 0, 1, 2 and so on, for products that take consecutive rows.
    pub(crate) consecutive: Vec<u32>,
}

impl Products {
    pub(crate) fn count_to(&mut self, rows: usize) {
        self.consecutive.extend(self.consecutive.len() as u32..rows as u32);
    }

    /// Hands `matrix · input` to `finish`, job by job.
    pub(crate) fn multiply(
        &mut self,
        context: &Context<'_>,
        precision: Precision,
        (matrix, cut): (&HostTensor, Cut),
        input: &[f32],
        finish: impl Fn(Finished<'_>) + Sync,
    ) {
        let rows = input.len() / matrix.cols();
        self.count_to(rows);
        self.inputs.fill(context, precision, input, [matrix]);
        let product = Product { matrix, twin: None, inputs: &self.inputs, rows: &self.consecutive[..rows] };
        self.schedule.run(context, 1, cut, |_| product, finish);
    }
}

pub(crate) struct Linear<'a> {
    pub(crate) weight: &'a HostTensor,
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) residual: Option<&'a [f32]>,
    pub(crate) precision: Precision,
}

impl Linear<'_> {
    pub(crate) fn run(&self, context: &Context<'_>, products: &mut Products, input: &[f32], out: &mut [f32]) {
        let cols = self.weight.rows();
        let grid = Grid::new(out, cols);
        products.multiply(context, self.precision, (self.weight, Cut::Freely), input, |job| {
            for (row, values) in job.rows() {
                // SAFETY: there is one product, and its rows are distinct.
                let out = unsafe { job.part(&grid, row) };
                out.copy_from_slice(values);
                for addend in [self.bias, self.residual.map(|residual| &residual[row * cols..])].into_iter().flatten() {
                    add_scaled(out, &addend[job.outputs.start..], 1.0);
                }
            }
        });
    }
}
