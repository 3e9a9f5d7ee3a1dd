//! Norms, rounding, sums and selection.

use neap_ir::Result;

use super::step::float;
use super::{Activations, Binding, Launch, Per, Planner, stride};
use crate::shaders::{ELEMENT_THREADS, Forms, Kernel, RowSource};

/// The bytes of one block of 32 in [`Forms::bytes`].
pub const ROUNDED_BLOCK_BYTES: usize = 48;

/// The elements from one row of [`Forms::halves`] to the next: whole units, as the weights have.
pub fn halves_stride(cols: usize) -> usize {
    cols.next_multiple_of(256)
}

/// One way in which a value is rounded to 8 bits. The default is not to round it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rounding {
    /// The inputs that share a step, by [`Precision::input_block`](neap_ir::Precision::input_block).
    pub block: usize,
    pub forms: Forms,
}

impl Rounding {
    /// The parameters that every variant of `row.wgsl` starts with.
    pub fn params(self, cols: usize) -> [usize; 3] {
        [cols, stride(cols) / 4, self.block / 32]
    }
}

/// The routed half of a sum: the buffers that `combine.wgsl` reads for it, and the choices in a row.
pub struct Chosen {
    pub bindings: [(&'static str, Binding); 2],
    pub top_k: usize,
}

impl Planner<'_, '_> {
    /// The buffer that holds `values` in one form, rounded in blocks of `block`. It lives as long as they do.
    pub(super) fn rounded(&mut self, values: Activations, block: usize, form: &'static str) -> Binding {
        let (row_bytes, spare_rows) = match form {
            "bytes" => (values.cols / 32 * ROUNDED_BLOCK_BYTES, 0),
            "halves" => (2 * halves_stride(values.cols), 32),
            "half_scales" => (4, 0),
            _ => (4 * values.cols, 0),
        };
        let per = Per::Row(values.rows);
        Binding::Scratch(self.scratch(
            form,
            [values.buffer, block, 0],
            per,
            values.per_row * row_bytes,
            spare_rows * row_bytes,
        ))
    }

    /// What `row.wgsl` writes for `values`.
    pub(super) fn row_bindings(&mut self, values: Activations, rounding: Rounding) -> Vec<(&'static str, Binding)> {
        let Rounding { block, forms } = rounding;
        let all =
            [("floats", forms.floats), ("bytes", forms.bytes), ("halves", forms.halves), ("half_scales", forms.halves)];
        let rounded = all.into_iter().filter(|form| form.1).map(|(form, _)| (form, self.rounded(values, block, form)));
        rounded.chain([("values", values.binding())]).collect()
    }

    pub(super) fn round(&mut self, values: Activations, roundings: Vec<Rounding>) -> Result<()> {
        roundings.into_iter().try_for_each(|rounding| {
            let bindings = self.row_bindings(values, rounding);
            self.step("round", self.row_kernel(RowSource::Plain, rounding.forms), &bindings, move |extent| {
                Launch::new(values.count(extent), &rounding.params(values.cols))
            })
        })
    }

    pub(super) fn norm(
        &mut self,
        input: Activations,
        gains: &[f32],
        eps: f32,
        output: Activations,
        rounding: Rounding,
    ) -> Result<()> {
        let mut bindings = self.row_bindings(output, rounding);
        bindings.extend([("input", input.binding()), ("gains", self.constant(gains)?)]);
        self.step("norm", self.row_kernel(RowSource::Norm, rounding.forms), &bindings, move |extent| {
            let [cols, stride, sharing] = rounding.params(output.cols);
            Launch::new(output.count(extent), &[cols, stride, sharing, float(eps)])
        })
    }

    /// Sums any chosen experts' outputs and up to two `addends`.
    pub(super) fn combine(
        &mut self,
        name: &'static str,
        chosen: Option<Chosen>,
        addends: &[Activations],
        output: Activations,
    ) -> Result<()> {
        let (top_k, addend_count) = (chosen.as_ref().map_or(0, |chosen| chosen.top_k), addends.len());
        let mut bindings = vec![("output", output.binding())];
        bindings.extend(["first", "second"].into_iter().zip(addends.iter().map(|addend| addend.binding())));
        bindings.extend(chosen.into_iter().flat_map(|chosen| chosen.bindings));
        let stride = stride(output.cols) / 4;
        self.step(name, Kernel::Combine, &bindings, move |extent| {
            let quads = output.count(extent) * stride;
            Launch::new(quads.div_ceil(ELEMENT_THREADS), &[quads, stride, output.cols, top_k, addend_count])
        })
    }

    pub(super) fn select(&mut self, input: Activations, output: Activations) -> Result<()> {
        let stride = stride(output.cols) / 4;
        self.step(
            "select",
            Kernel::Select,
            &[("input", input.binding()), ("output", output.binding())],
            move |extent| {
                let quads = output.count(extent) * stride;
                Launch::new(quads.div_ceil(ELEMENT_THREADS), &[quads, stride, extent.scored_list])
            },
        )
    }
}
