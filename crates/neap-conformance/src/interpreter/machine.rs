//! Runs a graph op by op.

use std::collections::HashMap;

use neap_ir::{Batch, Choice, Graph, Mlp, Op, PAGE_SLOTS, Precision, Rows, TapData, Value};
use neap_quant::HostTensor;

use super::attention::{Cached, attend, rope};
use super::dense::{Bounded, Matrix, ULP, largest, mlp, norm};
use super::routing::{Route, route};
use crate::Operands;

/// Turns a matrix into numbers.
pub type Decode = fn(&HostTensor) -> Vec<f32>;

/// The rows that one op makes.
#[derive(Debug, Clone)]
pub enum Made {
    Floats(Vec<Vec<Bounded>>),
    Routing(Vec<Route>),
}

impl Made {
    pub fn to_tap(&self) -> TapData {
        match self {
            Self::Floats(rows) => TapData::Floats(rows.iter().flatten().map(|x| x.value as f32).collect()),
            Self::Routing(rows) => {
                let choices = rows.iter().flat_map(|row| &row.choices);
                TapData::Routing(
                    choices.map(|&(expert, weight)| Choice { expert, weight: weight.value as f32 }).collect(),
                )
            }
        }
    }
}

/// The key and value heads of each layer and slot of a page.
type Page = HashMap<(usize, usize), Vec<Cached>>;

pub struct Machine {
    pub graph: Graph,
    pub pages: Vec<Page>,
    precision: Precision,
    operands: Operands,
    decode: Decode,
    values: HashMap<Value, TapData>,
}

impl Machine {
    pub fn new(graph: &Graph, precision: Precision, operands: Operands, decode: Decode) -> Self {
        Self { graph: graph.clone(), pages: Vec::new(), precision, operands, decode, values: HashMap::new() }
    }

    pub fn reserve_pages(&mut self, count: usize) {
        self.pages.resize(count.max(self.pages.len()), Page::new());
    }

    pub fn value(&self, value: Value) -> &TapData {
        &self.values[&value]
    }

    /// Runs a checked batch. `settle` sees each op's result, the head's having no value, and says what later ops read.
    pub fn run<E>(
        &mut self,
        batch: &Batch,
        mut settle: impl FnMut(&Op, Option<Value>, Made) -> Result<TapData, E>,
    ) -> Result<(), E> {
        for node in self.graph.nodes().to_vec() {
            let rows = node.output.map_or(Rows::All, |value| self.graph.shape(value).rows);
            if let Some(made) = self.evaluate(&node.op, rows, batch) {
                let settled = settle(&node.op, node.output, made)?;
                self.values.extend(node.output.map(|value| (value, settled)));
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, op: &Op, rows: Rows, batch: &Batch) -> Option<Made> {
        let input = op.inputs().next().map(|value| self.floats(value)).unwrap_or_default();
        let mut output: Vec<Vec<Bounded>> = match op {
            Op::Embed { table } => {
                let (values, cols) = ((self.decode)(table), table.cols());
                // Decoding may fuse a multiplication with a subtraction of a term as large as the block's largest.
                let slack = if table.dtype().is_quantised() { 4.0 * ULP } else { 0.0 };
                let row = |&token: &u32| {
                    let row = values[token as usize * cols..][..cols].iter().map(|&x| f64::from(x));
                    let bound = slack * largest(row.clone());
                    row.map(|value| Bounded { value, bound }).collect()
                };
                batch.tokens.iter().map(row).collect()
            }
            Op::Norm { weight, eps, .. } => input.iter().map(|row| norm(row, weight, *eps)).collect(),
            Op::Linear { weight, .. } | Op::Head { weight, .. } => {
                let matrix = self.matrix(weight, self.precision, self.operands);
                input.iter().map(|row| matrix.apply(row)).collect()
            }
            Op::Rope { heads, norms, .. } => {
                let rotary = self.graph.rotary()?;
                let position = |index| batch.positions[batch.source_row(rows, index)];
                input
                    .iter()
                    .enumerate()
                    .map(|(i, row)| rope(row, *heads, norms.as_ref(), rotary, position(i)))
                    .collect()
            }
            Op::StoreKv { heads, layer, .. } => {
                for sequence in &batch.sequences {
                    for (slot, row) in (sequence.first_slot..).zip(&input[sequence.rows.clone()]) {
                        let page = batch.pages[sequence.pages.clone()][slot / PAGE_SLOTS];
                        let cached = row.chunks_exact(heads.size).skip(heads.query).map(Cached::new).collect();
                        self.pages[page as usize].insert((*layer, slot % PAGE_SLOTS), cached);
                    }
                }
                return None;
            }
            Op::Attention { heads, layer, .. } => {
                let cache = self.precision.cache_type(&self.graph);
                let blank = vec![Cached::new(&vec![Bounded::default(); heads.size]); 2 * heads.kv];
                let mut output = Vec::new();
                for sequence in &batch.sequences {
                    let pages = &batch.pages[sequence.pages.clone()];
                    let slot =
                        |slot: usize| self.pages[pages[slot / PAGE_SLOTS] as usize].get(&(*layer, slot % PAGE_SLOTS));
                    let written = 0..sequence.first_slot + sequence.rows.len();
                    let slots: Vec<&[Cached]> = written.map(|index| &slot(index).unwrap_or(&blank)[..]).collect();
                    for index in batch.rows_of(sequence, rows) {
                        let visible = batch.visible[batch.source_row(rows, index)] as usize;
                        output.push(attend(&input[index], *heads, &slots[..visible], cache));
                    }
                }
                output
            }
            Op::Route { gate, router, .. } => {
                let gate = self.matrix(gate, Precision::Exact, self.operands);
                let mut routes = Vec::new();
                for sequence in &batch.sequences {
                    let slot = |index| sequence.first_slot + batch.source_row(rows, index) - sequence.rows.start;
                    let indices: Vec<usize> = batch.rows_of(sequence, rows).collect();
                    for block in
                        indices.chunk_by(|&a, &b| slot(a) / router.block_size() == slot(b) / router.block_size())
                    {
                        routes.extend(route(router, &block.iter().map(|&i| gate.apply(&input[i])).collect::<Vec<_>>()));
                    }
                }
                return Some(Made::Routing(routes));
            }
            Op::FeedForward { routed, shared, .. } => {
                let mut output: Vec<_> = input.iter().map(|row| vec![Bounded::default(); row.len()]).collect();
                let mut add = |expert: &Mlp, operands: Operands, takers: Vec<(usize, f32)>| {
                    let matrices = expert.matrices().map(|matrix| self.matrix(matrix, self.precision, operands));
                    for (row, weight) in takers {
                        accumulate(
                            &mut output[row],
                            mlp(&matrices, &input[row]).iter().map(|y| y.times(weight.into())),
                        );
                    }
                };
                if let Some(routed) = routed
                    && let TapData::Routing(choices) = self.value(routed.routing)
                {
                    let top_k = self.graph.shape(routed.routing).cols;
                    for (index, expert) in routed.experts.iter().enumerate() {
                        let takers = choices.iter().enumerate().filter(|(_, choice)| choice.expert as usize == index);
                        add(
                            expert,
                            Operands::Integers,
                            takers.map(|(pair, choice)| (pair / top_k, choice.weight)).collect(),
                        );
                    }
                }
                shared
                    .iter()
                    .for_each(|shared| add(shared, self.operands, (0..input.len()).map(|row| (row, 1.0)).collect()));
                output
            }
            Op::Add { .. } => input,
            Op::Select { .. } => batch.scored.iter().map(|&row| input[row as usize].clone()).collect(),
        };
        if let Op::Linear { bias: Some(bias), .. } = op {
            output.iter_mut().for_each(|row| accumulate(row, bias.iter().map(|&bias| Bounded::exact(bias))));
        }
        if let Op::Linear { residual: Some(addend), .. }
        | Op::FeedForward { residual: Some(addend), .. }
        | Op::Add { right: addend, .. } = op
        {
            output.iter_mut().zip(self.floats(*addend)).for_each(|(row, addend)| accumulate(row, addend.into_iter()));
        }
        Some(Made::Floats(output))
    }

    fn floats(&self, value: Value) -> Vec<Vec<Bounded>> {
        let TapData::Floats(values) = self.value(value) else { return Vec::new() };
        values
            .chunks_exact(self.graph.shape(value).cols)
            .map(|row| row.iter().map(|&x| Bounded::exact(x)).collect())
            .collect()
    }

    fn matrix(&self, tensor: &HostTensor, precision: Precision, operands: Operands) -> Matrix {
        Matrix::new(tensor, (self.decode)(tensor), precision, operands)
    }
}

fn accumulate(sums: &mut [Bounded], terms: impl Iterator<Item = Bounded>) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = sum.plus(term));
}
