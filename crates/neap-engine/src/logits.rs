//! The network's raw output for whole sequences.

use std::ops::Range;

use neap_denoise::DEFAULT_BLOCK_LENGTH;
use neap_ir::{Batch, Output, Rows, TapData};

use crate::engine::Device;
use crate::sequence::Sequence;
use crate::{Engine, Error, Result};

/// A sequence to run from an empty cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogitsRequest {
    /// The tokens, one a row.
    pub tokens: Vec<u32>,
    /// Unless `visible` is given, each row sees its own aligned block of this many rows and all earlier ones.
    pub block_length: usize,
    /// Each row's position, for rotation. Default: its index.
    pub positions: Option<Vec<u32>>,
    /// For each row, how many of the sequence's first rows it attends to.
    pub visible: Option<Vec<u32>>,
    /// The rows whose logits are wanted. Default: all.
    pub scored: Option<Range<usize>>,
    /// Whether the graph's taps are read too.
    pub taps: bool,
}

impl LogitsRequest {
    /// Every row's logits, with blocks of 32.
    pub fn new(tokens: impl Into<Vec<u32>>) -> Self {
        let (tokens, block_length) = (tokens.into(), DEFAULT_BLOCK_LENGTH);
        Self { tokens, block_length, positions: None, visible: None, scored: None, taps: false }
    }

    fn scored(&self) -> Range<usize> {
        self.scored.clone().unwrap_or(0..self.tokens.len())
    }

    fn check(&self, engine: &Engine) -> Result<()> {
        let rows = self.tokens.len();
        engine.check_ids("token id", &self.tokens)?;
        engine.check_length(rows)?;
        engine.check_block_length(self.block_length)?;
        for (name, list) in [("positions", &self.positions), ("visible", &self.visible)] {
            if let Some(list) = list.as_ref().filter(|list| list.len() != rows) {
                return Err(Error::Request(format!("{name} has {} entries for {rows} tokens", list.len())));
            }
        }
        if let Some(count) = self.visible.iter().flatten().find(|&&count| !(1..=rows).contains(&(count as usize))) {
            return Err(Error::Request(format!("visible has an entry of {count}, but each must be from 1 to {rows}")));
        }
        if self.tokens.get(self.scored()).is_none() {
            return Err(Error::Request(format!("the scored rows {:?} are not among {rows} tokens", self.scored())));
        }
        Ok(())
    }

    fn add_to(&self, batch: &mut Batch, pages: &[u32]) {
        let rows = batch.push(&self.tokens, 0, self.block_length, pages);
        for (given, list) in [(&self.positions, &mut batch.positions), (&self.visible, &mut batch.visible)] {
            if let Some(given) = given {
                list[rows.clone()].copy_from_slice(given);
            }
        }
        batch.scored.extend(self.scored().map(|row| (rows.start + row) as u32));
        batch.read_taps |= self.taps;
    }
}

/// The result for one sequence.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Logits {
    /// The scored rows' logits, one row after another.
    pub values: Vec<f32>,
    /// The length of a row.
    pub vocabulary: usize,
    /// Each of the graph's taps by name, if they were asked for. One after the graph's row selection has only the
    /// scored rows.
    pub taps: Vec<(String, TapData)>,
}

impl Logits {
    /// Each scored row's logits. They are for the token at that row, not the next.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.values.chunks_exact(self.vocabulary)
    }

    /// The tap of this name.
    pub fn tap(&self, name: &str) -> Option<&TapData> {
        self.taps.iter().find(|(own, _)| own == name).map(|(_, data)| data)
    }
}

impl Engine {
    /// Runs all of `requests` in one pass.
    pub fn logits(&self, requests: &[LogitsRequest]) -> Result<Vec<Logits>> {
        requests.iter().try_for_each(|request| request.check(self))?;
        let mut device = self.device();
        let Device { program, batch } = &mut *device;
        batch.clear();
        batch.read_logits = true;
        let mut sequences = Vec::with_capacity(requests.len());
        for request in requests {
            let mut sequence = Sequence::new(self, request.block_length);
            sequence.reserve(program.as_mut(), request.tokens.len())?;
            request.add_to(batch, &sequence.pages);
            sequences.push(sequence);
        }
        let nothing = Output::default();
        let output = if batch.tokens.is_empty() { &nothing } else { program.run(batch)? };

        let vocabulary = self.0.vocabulary;
        let result = |(request, sequence): (&LogitsRequest, &neap_ir::Sequence)| {
            let elements = |rows: Rows, cols: usize| {
                let rows = batch.rows_of(sequence, rows);
                rows.start * cols..rows.end * cols
            };
            let taps = self.0.taps.iter().zip(&output.taps).filter(|_| request.taps).map(|((name, shape), data)| {
                let own = elements(shape.rows, shape.cols);
                let data = match data {
                    TapData::Floats(values) => TapData::Floats(values[own].to_vec()),
                    TapData::Routing(choices) => TapData::Routing(choices[own].to_vec()),
                };
                (name.clone(), data)
            });
            let values = output.logits[elements(Rows::Scored, vocabulary)].to_vec();
            Logits { values, vocabulary, taps: taps.collect() }
        };
        Ok(requests.iter().zip(&batch.sequences).map(result).collect())
    }
}
