//! Runs a graph on a backend, and checks every op against the interpreter.

use std::cell::Cell;

use neap_ir::{
    Backend, Batch, CompileOptions, GraphBuilder, Op, Output, Pick, Picked, Precision, Program, TapData, Value,
};
use neap_quant::HostTensor;

use crate::Operands;
use crate::interpreter::{Bounded, Machine, Made, pick};
use crate::report::{Outcome, ensure};

/// A sum of a vocabulary's masses in f32, each from an f32 exponential of an argument up to about 30, is good to this
/// share of the total.
const MASS_ERROR: f64 = 2e-5;

/// What a case runs on.
pub struct Setup<'a> {
    pub backend: &'a dyn Backend,
    pub operands: Operands,
    pub precision: Precision,
    pub worst: Cell<f64>,
}

/// A graph under construction.
#[derive(Default)]
pub struct Net(pub GraphBuilder);

impl Net {
    /// Adds ops and taps the value that they end in. Every value that survives fusion must be tapped.
    pub fn op(&mut self, add: impl FnOnce(&mut GraphBuilder) -> neap_ir::Result<Value>) -> Outcome<Value> {
        let value = add(&mut self.0)?;
        self.0.tap(format!("value {}", value.index()), value)?;
        Ok(value)
    }

    pub fn embedding(table: HostTensor) -> Outcome<(Self, Value)> {
        let mut net = Self::default();
        let input = net.op(|graph| graph.embed(table))?;
        Ok((net, input))
    }

    pub fn head(&mut self, input: Value, weight: HostTensor) -> Outcome {
        let scored = self.op(|graph| graph.select(input))?;
        Ok(self.0.head(scored, weight)?)
    }

    pub fn start<'a>(self, setup: &'a Setup) -> Outcome<Trial<'a>> {
        let (graph, precision) = (self.0.finish()?, setup.precision);
        let program = setup.backend.compile(&graph, CompileOptions { precision, profile: false })?;
        let reference = Machine::new(&graph, precision, setup.operands, HostTensor::to_f32);
        Ok(Trial { program, reference, logits: Vec::new(), worst: &setup.worst })
    }
}

/// One sequence from slot 0, with no pages.
pub fn batch_of(tokens: impl IntoIterator<Item = u32>) -> Batch {
    let mut batch = Batch::default();
    batch.push(&tokens.into_iter().collect::<Vec<_>>(), 0, 32, &[]);
    batch
}

/// Scores `rows` with greedy picks.
pub fn score(batch: &mut Batch, rows: impl IntoIterator<Item = usize>) {
    batch.scored = rows.into_iter().map(|row| row as u32).collect();
    batch.picks = vec![Pick::GREEDY; batch.scored.len()];
}

pub struct Trial<'a> {
    pub program: Box<dyn Program>,
    reference: Machine,
    logits: Vec<f32>,
    worst: &'a Cell<f64>,
}

impl Trial<'_> {
    pub fn reserve_pages(&mut self, count: usize) -> Outcome {
        self.reference.reserve_pages(count);
        Ok(self.program.reserve_pages(count)?)
    }

    pub fn copy_page(&mut self, from: u32, to: u32) -> Outcome {
        self.reference.pages[to as usize] = self.reference.pages[from as usize].clone();
        Ok(self.program.copy_page(from, to)?)
    }

    /// Runs `batch` reading everything back, and checks it all. If it picks, it then runs again reading only the picks.
    pub fn check(&mut self, batch: &Batch) -> Outcome<Output> {
        let (taps, read_logits) = (self.reference.graph.taps().to_vec(), self.reference.graph.logit_count().is_some());
        let output = self.program.run(&Batch { read_taps: true, read_logits, ..batch.clone() })?.clone();
        ensure!(output.taps.len() == taps.len(), "{} of {} taps came back", output.taps.len(), taps.len());
        self.reference.run(batch, |op, value, expected| {
            let tap = taps.iter().position(|tap| Some(tap.value) == value);
            let actual = tap.map_or_else(|| TapData::Floats(output.logits.clone()), |tap| output.taps[tap].clone());
            compare(op, &expected, &actual, self.worst).map(|()| actual)
        })?;
        self.logits.clone_from(&output.logits);
        let picks: Vec<(u32, Pick)> = (0..).zip(batch.picks.iter().copied()).collect();
        self.check_picks(&picks, &output.picked)?;
        if !picks.is_empty() {
            let lean = self.program.run(batch)?.clone();
            ensure!(lean.logits.is_empty() && lean.taps.is_empty(), "logits or taps came back unasked");
            self.check_picks(&picks, &lean.picked)?;
        }
        Ok(output)
    }

    /// As [`check`](Self::check), but what stays in the cache comes from a pass that reads nothing back.
    pub fn prefill(&mut self, batch: &Batch) -> Outcome {
        self.check(batch)?;
        ensure!(*self.program.run(batch)? == Output::default(), "a pass returned what was not asked for");
        Ok(())
    }

    pub fn repick(&mut self, picks: &[(u32, Pick)]) -> Outcome {
        let picked = self.program.repick(picks)?.to_vec();
        self.check_picks(picks, &picked)
    }

    /// Picks are checked on the backend's own logits.
    fn check_picks(&self, picks: &[(u32, Pick)], picked: &[Picked]) -> Outcome {
        ensure!(picked.len() == picks.len(), "{} results for {} picks", picked.len(), picks.len());
        let count = self.reference.graph.logit_count().unwrap_or(0);
        for ((row, how), actual) in picks.iter().zip(picked) {
            let logits = &self.logits[*row as usize * count..][..count];
            let agrees = |expected: Picked| {
                let allowed = 5.0 * MASS_ERROR as f32 * expected.confidence + 1e-30;
                (expected.confidence.is_nan() && actual.confidence.is_nan())
                    || (expected.token == actual.token && (expected.confidence - actual.confidence).abs() <= allowed)
            };
            let nudges = [0.0, -MASS_ERROR, MASS_ERROR, -MASS_ERROR / 8.0, MASS_ERROR / 8.0];
            let mut nudged = nudges.iter().flat_map(|&top_p| nudges.map(|random| [top_p, random]));
            let close = nudged.any(|nudge| agrees(pick(logits, how, nudge)));
            ensure!(close, "scored row {row}, {how:?}: {actual:?}, not {:?}", pick(logits, how, [0.0; 2]));
        }
        Ok(())
    }
}

fn compare(op: &Op, expected: &Made, actual: &TapData, worst: &Cell<f64>) -> Outcome {
    let name = op.name();
    let within = |rows: usize, row: usize, col: usize, Bounded { value, bound }: Bounded, actual: f32| -> Outcome {
        // Rounding the result to f32, where numbers below the normal range may become zero.
        let bound = bound + f64::from(f32::EPSILON) * value.abs() + 1e-36;
        let share = (f64::from(actual) - value).abs() / bound;
        let place = format_args!("{name}, row {row} of {rows}, column {col}");
        ensure!(!value.is_finite() || share <= 1.0, "{place}: {actual:e} is not within {bound:.2e} of {value:e}");
        worst.set(worst.get().max(share));
        Ok(())
    };
    match (expected, actual) {
        (Made::Floats(rows), TapData::Floats(actual)) => {
            let count: usize = rows.iter().map(Vec::len).sum();
            ensure!(actual.len() == count, "{name}: {} values, not {count}", actual.len());
            for (index, row) in rows.iter().enumerate() {
                let mut pairs = row.iter().zip(&actual[index * row.len()..]).enumerate();
                pairs.try_for_each(|(col, (&expected, &actual))| within(rows.len(), index, col, expected, actual))?;
            }
        }
        (Made::Routing(rows), TapData::Routing(actual)) => {
            let Op::Route { router, .. } = op else { return Ok(()) };
            ensure!(
                actual.len() == rows.len() * router.top_k,
                "{name}: {} choices for {} rows",
                actual.len(),
                rows.len()
            );
            for (index, (row, actual)) in rows.iter().zip(actual.chunks_exact(router.top_k)).enumerate() {
                let valid = actual.is_sorted_by(|a, b| a.expert < b.expert)
                    && actual.iter().all(|choice| (choice.expert as usize) < router.bias.len());
                let same = row.choices.iter().map(|choice| choice.0).eq(actual.iter().map(|choice| choice.expert));
                ensure!(valid && (same || row.close_call), "{name}, row {index}: {actual:?}, not {:?}", row.choices);
                for (col, (expected, actual)) in row.choices.iter().zip(actual).enumerate().filter(|_| same) {
                    within(rows.len(), index, col, expected.1, actual.weight)?;
                }
            }
        }
        _ => ensure!(false, "{name}: the tap is of the wrong kind"),
    }
    Ok(())
}
