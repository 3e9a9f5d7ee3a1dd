//! Lowers a graph to dispatches over named buffers, uploading its weights on the way.

mod attention;
mod experts;
mod products;
mod rows;
mod step;

use std::collections::HashMap;
use std::ops::Range;

use neap_ir::{BufferPlan, Error, Graph, Kind, Op, Precision, Result, Rows, Shape, Value};

pub use self::attention::attention_bands;
pub use self::experts::RoutedSteps;
pub use self::step::{Binding, Cost, Extent, Launch, Per, RowSet, Scratch, Step};
use crate::FastPaths;
use crate::shaders::{Forms, Kernel, RowSource, SPAN};
use crate::staging::Uploader;
use crate::weights::Banks;

/// The name of the step that lists each expert's rows.
pub const GROUPING: &str = "group";
/// Indices into [`Plan::scratch`].
pub const TABLES: usize = 0;
pub const PICKED: usize = 1;

/// The elements from one row of a value to the next. Products read whole blocks of 32, so floats are padded with zeros.
pub fn stride(cols: usize) -> usize {
    cols.next_multiple_of(32)
}

/// The bytes from one row of a value to the next.
pub fn row_bytes(shape: Shape) -> usize {
    match shape.kind {
        Kind::Floats => 4 * stride(shape.cols),
        Kind::Routing(_) => 8 * shape.cols,
    }
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Each node's steps. They leave its value complete, so a pass can be cut after any node.
    pub nodes: Vec<Range<usize>>,
    /// Each routed layer, in order.
    pub routed: Vec<RoutedSteps>,
    /// The steps that pick tokens from the logits.
    pub picking: Range<usize>,
    pub scratch: Vec<Scratch>,
    /// The scratch buffer of each value, by its index.
    pub values: Vec<usize>,
}

/// Rows of floats in a scratch buffer: `per_row` of them for each row of the batch.
#[derive(Debug, Clone, Copy)]
struct Activations {
    buffer: usize,
    rows: Rows,
    per_row: usize,
    cols: usize,
}

struct Planner<'a, 'b> {
    graph: &'a Graph,
    uploader: &'a mut Uploader<'b>,
    precision: Precision,
    fast_paths: FastPaths,
    pooled: Option<&'a [Banks]>,
    plan: Plan,
    /// Buffers are shared between layers, but only for one shape, so that their padding stays zero.
    shared: HashMap<(&'static str, [usize; 3]), usize>,
    /// Bound wherever a kernel won't read.
    unused: Binding,
}

impl Plan {
    /// `pooled` has each routed layer's slots, if a pool fills them. Otherwise every expert is uploaded.
    pub fn new(
        uploader: &mut Uploader,
        graph: &Graph,
        precision: Precision,
        fast_paths: FastPaths,
        pooled: Option<&[Banks]>,
    ) -> Result<Self> {
        let unused = Binding::Fixed(uploader.context.storage("nothing", 16)?);
        let mut plan = Self { values: vec![0; graph.value_count()], ..Self::default() };
        plan.scratch.push(Scratch { what: "the batch", per: Per::TableWord, bytes_each: 4, extra_bytes: 0 });
        plan.scratch.push(Scratch { what: "picks", per: Per::Pick, bytes_each: 8, extra_bytes: 0 });
        let mut planner =
            Planner { graph, uploader, precision, fast_paths, pooled, plan, shared: HashMap::new(), unused };
        let buffers = BufferPlan::new(graph);
        for (index, node) in graph.nodes().iter().enumerate() {
            if let Some(value) = node.output {
                let shape = graph.shape(value);
                let key = [buffers.buffer_of(value), 0, 0];
                planner.plan.values[value.index()] =
                    planner.scratch("activations", key, Per::Row(shape.rows), row_bytes(shape), 0);
            }
            let first = planner.plan.steps.len();
            planner.lower(index)?;
            planner.plan.nodes.push(first..planner.plan.steps.len());
        }
        graph.logit_count().map(|count| planner.picking(count)).transpose()?;
        Ok(planner.plan)
    }
}

impl Planner<'_, '_> {
    fn lower(&mut self, index: usize) -> Result<()> {
        let node = &self.graph.nodes()[index];
        let Some(value) = node.output else {
            return match &node.op {
                Op::Head { input, weight } => self.head(self.floats(*input), weight),
                _ => self.rope_and_store(index),
            };
        };
        let (output, mut roundings) = (self.floats(value), self.roundings_read(value));
        match &node.op {
            // These two round their rows in one way as they make them.
            Op::Norm { input, weight, eps } => {
                self.norm(self.floats(*input), weight, *eps, output, roundings.pop().unwrap_or_default())?;
            }
            Op::Attention { input, heads, layer } => {
                self.attention(self.floats(*input), *heads, *layer, output, roundings.pop().unwrap_or_default())?;
            }
            Op::Linear { input, weight, bias, residual } => {
                self.linear(
                    self.floats(*input),
                    weight,
                    bias.as_deref(),
                    residual.map(|value| self.floats(value)),
                    output,
                )?;
            }
            Op::Rope { .. } => self.rope_and_store(index)?,
            Op::Route { input, gate, router } => self.route(self.floats(*input), gate, router, output)?,
            Op::FeedForward { input, routed, shared, residual } => {
                let residual = residual.map(|value| self.floats(value));
                self.feed_forward(self.floats(*input), routed.as_ref(), shared.as_ref(), residual, output)?;
            }
            Op::Add { left, right } => self.combine("add", None, &[self.floats(*left), self.floats(*right)], output)?,
            Op::Select { input } => self.select(self.floats(*input), output)?,
            // The host looks up a pass's few rows, which saves the device the whole table.
            Op::Embed { .. } | Op::StoreKv { .. } | Op::Head { .. } => {}
        }
        self.round(output, roundings)
    }

    fn picking(&mut self, count: usize) -> Result<()> {
        let (first, spans, subgroups) = (self.plan.steps.len(), count.div_ceil(SPAN), self.fast_paths.subgroups);
        let summaries = Binding::Scratch(self.scratch("summaries of logits", [0; 3], Per::Pick, 16 * spans, 0));
        let bindings = [("logits", Binding::Logits), ("summaries", summaries), ("picked", Binding::Scratch(PICKED))];
        for (kernel, per_pick) in [(Kernel::Summarise { subgroups }, spans), (Kernel::Pick { subgroups }, 1)] {
            self.step("pick", kernel, &bindings, move |extent| {
                let rows = &extent.logit_rows;
                Launch::new(
                    extent.picks * per_pick,
                    &[extent.pick_records, rows.start, rows.len(), stride(count), count, spans],
                )
            })?;
        }
        self.plan.picking = first..self.plan.steps.len();
        Ok(())
    }

    /// Adds a dispatch. The kernel takes the bindings that it names, and any others that it has go unread.
    fn step(
        &mut self,
        name: &'static str,
        kernel: Kernel,
        bindings: &[(&str, Binding)],
        launch: impl Fn(&Extent) -> Launch + Send + 'static,
    ) -> Result<()> {
        let pipeline = self.uploader.context.pipeline(kernel)?;
        let find = |wanted: &String| match bindings.iter().find(|(name, _)| name == wanted) {
            Some((_, binding)) => binding.clone(),
            None if wanted == "tables" => Binding::Scratch(TABLES),
            None => self.unused.clone(),
        };
        let bindings = pipeline.bindings.iter().map(find).collect();
        self.plan.steps.push(Step { name, pipeline, bindings, launch: Box::new(launch) });
        Ok(())
    }

    fn scratch(
        &mut self,
        what: &'static str,
        key: [usize; 3],
        per: Per,
        bytes_each: usize,
        extra_bytes: usize,
    ) -> usize {
        *self.shared.entry((what, key)).or_insert_with(|| {
            self.plan.scratch.push(Scratch { what, per, bytes_each, extra_bytes });
            self.plan.scratch.len() - 1
        })
    }

    /// Room for a result that lives only within one op.
    fn temporary(&mut self, what: &'static str, rows: Rows, per_row: usize, cols: usize) -> Activations {
        let buffer = self.scratch(what, [rows as usize, per_row, cols], Per::Row(rows), per_row * 4 * stride(cols), 0);
        Activations { buffer, rows, per_row, cols }
    }

    fn floats(&self, value: Value) -> Activations {
        let Shape { rows, cols, .. } = self.graph.shape(value);
        Activations { buffer: self.plan.values[value.index()], rows, per_row: 1, cols }
    }

    fn constant(&mut self, values: &[f32]) -> Result<Binding> {
        self.uploader.constant("weights", values).map(Binding::Fixed)
    }

    fn row_kernel(&self, source: RowSource, forms: Forms) -> Kernel {
        Kernel::Row { source, forms, subgroups: self.fast_paths.subgroups }
    }
}

impl Activations {
    fn binding(self) -> Binding {
        Binding::Scratch(self.buffer)
    }

    fn count(self, extent: &Extent) -> usize {
        extent.of(self.rows).count * self.per_row
    }
}

fn too_large(op: &'static str, what: &str, size: usize, most: usize) -> Result<()> {
    if size <= most {
        return Ok(());
    }
    Err(Error::Shape { op, reason: format!("{what} is {size}, and the GPU kernels take at most {most}") })
}
