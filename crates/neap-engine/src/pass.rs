//! One pass over the network, put together from what several sequences ask for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::MutexGuard;

use neap_denoise::{Candidate, Confidence, Pass, PickRule, Score};
use neap_experts::{Counters, Phase};
use neap_ir::{Pick, Picked, Program, Rows, Sampling, TapData};

use crate::engine::Device;
use crate::sequence::Sequence;
use crate::watch::{Readings, tally};
use crate::{Engine, Result, Watch};

/// A sequence's part in a pass.
pub(crate) struct Share {
    /// The positions that it runs.
    pub positions: Range<usize>,
    /// How many of them come before the active block.
    pub final_rows: usize,
    /// Its range of the pass's picks, or `None` for a chunk that stops short of the active block.
    pub picks: Option<Range<usize>>,
    /// Its index among the batch's sequences.
    pub index: usize,
}

impl Share {
    /// Records that the pass has run.
    pub fn commit(&self, sequence: &mut Sequence) {
        sequence.committed = self.positions.start + self.final_rows;
    }
}

/// Holds the device from the first row added to the last second pick, which reads what the pass left there.
pub(crate) struct Round<'a> {
    engine: &'a Engine,
    device: MutexGuard<'a, Device>,
    pickable_ids: u32,
    prefill_chunk: usize,
    prefill_rows: usize,
    /// Each watched sequence's index, its final rows and what is read for it.
    watched: Vec<(usize, usize, Watch)>,
}

impl<'a> Round<'a> {
    pub fn new(engine: &'a Engine, prefill_chunk: usize) -> Self {
        let mut device = engine.device();
        device.batch.clear();
        let pickable_ids = engine.options().pickable_ids;
        Self { engine, device, pickable_ids, prefill_chunk, prefill_rows: 0, watched: Vec::new() }
    }

    pub fn program(&mut self) -> &mut dyn Program {
        self.device.program.as_mut()
    }

    pub fn rows(&self) -> usize {
        self.device.batch.tokens.len()
    }

    /// Overrides the refresh interval for the sequence that was added last.
    pub fn set_refresh(&mut self, refresh: Option<bool>) {
        self.device.program.phases.last_mut().into_iter().for_each(|phase| phase.refresh = refresh);
    }

    /// What the experts cost in the pass that has run.
    pub fn offload(&self) -> Counters {
        self.device.program.counters
    }

    /// Adds as much of `pass` as there is room for. `None` means that other prompts have taken all the room.
    pub fn add(&mut self, sequence: &mut Sequence, pass: &Pass, mask: Option<u32>) -> Result<Option<Share>> {
        let block = sequence.block_length;
        let from = sequence.committed.max(pass.run_from);
        let pending = pass.start - from;
        let is_prefill = pass.block == 0 && pending > 0;
        let room = self.prefill_chunk.saturating_sub(self.prefill_rows) / block * block;
        let final_rows = match (is_prefill, self.prefill_rows) {
            (false, _) => pending,
            (true, 0) => pending.min(room.max(block)),
            (true, _) if room == 0 => return Ok(None),
            (true, _) => pending.min(room),
        };
        // All of a long prompt's pages are taken at once, so that the cache grows once and a shortage shows early.
        sequence.reserve(self.program(), pass.tokens.len())?;
        self.prefill_rows += if is_prefill { final_rows } else { 0 };

        let phase = Phase { block: pass.block, step: pass.step, prefill: is_prefill, refresh: None };
        self.device.program.phases.push(phase);

        let is_whole = final_rows == pending;
        let positions = from..if is_whole { pass.tokens.len() } else { from + final_rows };
        let (limit, batch) = (self.pickable_ids, &mut self.device.batch);
        let first_row = batch.push(&pass.tokens[positions.clone()], from, block, &sequence.pages).start;
        let picks = is_whole.then(|| {
            let first = batch.picks.len();
            batch.scored.extend(pass.scores.iter().map(|score| (first_row + score.position - from) as u32));
            batch.picks.extend(pass.scores.iter().map(|score| pick(&score.rule, mask, limit)));
            first..batch.picks.len()
        });
        Ok(Some(Share { positions, final_rows, picks, index: batch.sequences.len() - 1 }))
    }

    /// Has the pass read back what `watch` needs, if `share` takes a step.
    pub fn watch(&mut self, share: &Share, watch: Watch) {
        if share.picks.is_some() && watch != Watch::default() {
            self.device.batch.read_taps |= watch.trace;
            self.device.batch.read_logits |= watch.logprobs.is_some();
            self.watched.push((share.index, share.final_rows, watch));
        }
    }

    /// Returns the picks, and the watched sequences' readings by their index.
    pub fn run(&mut self) -> Result<(Vec<Candidate>, BTreeMap<usize, Readings>)> {
        if self.rows() == 0 {
            return Ok(Default::default());
        }
        let Device { program, batch } = &mut *self.device;
        let (output, shared) = (program.run(batch)?, &self.engine.0);
        let read = |&(index, final_rows, watch): &(usize, usize, Watch)| {
            let (sequence, mut readings) = (&batch.sequences[index], Readings::default());
            for ((_, shape), data) in shared.taps.iter().zip(&output.taps) {
                if let (TapData::Routing(choices), true) = (data, watch.trace) {
                    let rows = batch.rows_of(sequence, shape.rows);
                    let active = rows.start + if shape.rows == Rows::All { final_rows } else { 0 };
                    readings.experts.push(tally(&choices[active * shape.cols..rows.end * shape.cols]));
                }
            }
            if watch.logprobs.is_some() {
                let logits = |row: usize| output.logits[row * shared.vocabulary..][..shared.vocabulary].to_vec();
                readings.logits = batch.rows_of(sequence, Rows::Scored).map(logits).collect();
            }
            (index, readings)
        };
        Ok((candidates(&output.picked), self.watched.iter().map(read).collect()))
    }

    /// Picks again for a sequence that scored the positions `scored`, from the pass's pick `first_pick` on.
    pub fn repick(
        &mut self,
        scored: &[usize],
        first_pick: usize,
        scores: &[Score],
        mask: u32,
    ) -> Result<Vec<Candidate>> {
        let index = |score: &Score| first_pick + scored.partition_point(|&position| position < score.position);
        let picks = scores.iter().map(|score| (index(score) as u32, pick(&score.rule, Some(mask), self.pickable_ids)));
        let picks: Vec<_> = picks.collect();
        Ok(candidates(self.program().repick(&picks)?))
    }
}

fn pick(rule: &PickRule, mask: Option<u32>, limit: u32) -> Pick {
    let sampling = Sampling {
        temperature: rule.temperature,
        top_k: u32::try_from(rule.top_k).ok().filter(|&top_k| top_k > 0),
        top_p: Some(rule.top_p).filter(|&top_p| top_p < 1.0),
        random: rule.uniform,
        confidence: match rule.confidence {
            Confidence::Filtered => neap_ir::Confidence::Filtered,
            Confidence::Plain => neap_ir::Confidence::Plain,
        },
    };
    let [first, second] = rule.banned;
    Pick { limit, banned: [mask, first, second], sampling: (rule.temperature > 0.0).then_some(sampling) }
}

fn candidates(picked: &[Picked]) -> Vec<Candidate> {
    picked.iter().map(|&Picked { token, confidence }| Candidate { token, confidence }).collect()
}
