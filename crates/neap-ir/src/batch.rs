use std::ops::Range;

use crate::{Error, Graph, Op, Pick, Result, Rows};

/// The tokens that one page of the KV cache holds.
pub const PAGE_SLOTS: usize = 32;

/// The rows of one sequence in a batch. They fill consecutive slots of its cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sequence {
    /// Its rows. Each sequence's follow the last one's.
    pub rows: Range<usize>,
    /// The slot of its first row. Earlier slots were written by earlier batches.
    pub first_slot: usize,
    /// Its part of [`Batch::pages`]. Slot `s` is in the page at index `s / PAGE_SLOTS` of that part.
    pub pages: Range<usize>,
}

/// One pass over the network: rows of any number of sequences. [`clear`](Self::clear) it to reuse its memory.
///
/// Sequences may share pages that none of them writes. A row's result doesn't depend on the other sequences.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    /// Each row's token.
    pub tokens: Vec<u32>,
    /// Each row's position, for rotation.
    pub positions: Vec<u32>,
    /// How many of its sequence's slots each row attends to, from 1 up to all that are written by the end of this pass.
    pub visible: Vec<u32>,
    /// The sequences.
    pub sequences: Vec<Sequence>,
    /// The sequences' page tables, end to end.
    pub pages: Vec<u32>,
    /// The rows that reach the head, in rising order.
    pub scored: Vec<u32>,
    /// One for each scored row, or none at all.
    pub picks: Vec<Pick>,
    /// Whether the scored rows' logits are read back.
    pub read_logits: bool,
    /// Whether the graph's taps are read back.
    pub read_taps: bool,
}

impl Batch {
    /// Empties it.
    pub fn clear(&mut self) {
        for list in [&mut self.tokens, &mut self.positions, &mut self.visible, &mut self.pages, &mut self.scored] {
            list.clear();
        }
        self.sequences.clear();
        self.picks.clear();
        (self.read_logits, self.read_taps) = (false, false);
    }

    /// Adds a sequence from `first_slot` on, with positions equal to slots. Each row sees its own aligned block of
    /// `block_length` slots, as far as it is written, and all earlier ones. Returns its rows.
    ///
    /// # Panics
    /// If `block_length` is 0.
    pub fn push(&mut self, tokens: &[u32], first_slot: usize, block_length: usize, pages: &[u32]) -> Range<usize> {
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        let slots = first_slot..first_slot + tokens.len();
        self.tokens.extend(tokens);
        self.positions.extend(slots.clone().map(|slot| slot as u32));
        self.visible.extend(slots.clone().map(|slot| (slot + 1).next_multiple_of(block_length).min(slots.end) as u32));
        let page_range = self.pages.len()..self.pages.len() + pages.len();
        self.pages.extend(pages);
        self.sequences.push(Sequence { rows: rows.clone(), first_slot, pages: page_range });
        rows
    }

    /// How many rows a value has in this batch.
    pub fn row_count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.tokens.len(),
            Rows::Scored => self.scored.len(),
        }
    }

    /// The rows of `sequence` within a value that has `rows`.
    pub fn rows_of(&self, sequence: &Sequence, rows: Rows) -> Range<usize> {
        let scored_before = |row: usize| self.scored.partition_point(|&scored| (scored as usize) < row);
        match rows {
            Rows::All => sequence.rows.clone(),
            Rows::Scored => scored_before(sequence.rows.start)..scored_before(sequence.rows.end),
        }
    }

    /// The batch's row for row `index` of a value that has `rows`.
    pub fn source_row(&self, rows: Rows, index: usize) -> usize {
        match rows {
            Rows::All => index,
            Rows::Scored => self.scored[index] as usize,
        }
    }

    /// Checks everything that a backend relies on, for `graph` with a cache of `page_count` pages.
    pub fn check(&self, graph: &Graph, page_count: usize) -> Result<()> {
        self.check_rows(graph).and_then(|()| self.check_sequences(graph, page_count)).map_err(Error::Batch)
    }

    /// Checks the arguments of [`Program::repick`](crate::Program::repick), after a pass that scored `scored` rows.
    pub fn check_repicks(graph: &Graph, scored: usize, picks: &[(u32, Pick)]) -> Result<()> {
        let check = |(row, pick): &(u32, Pick)| match graph.logit_count() {
            Some(logit_count) if (*row as usize) < scored => pick.check(logit_count),
            _ => Err(format!("scored row {row} is not among the last pass's {scored}")),
        };
        picks.iter().try_for_each(check).map_err(Error::Batch)
    }

    fn check_rows(&self, graph: &Graph) -> Result<(), String> {
        let rows = self.tokens.len();
        if self.positions.len() != rows || self.visible.len() != rows {
            return Err(format!("{rows} tokens need as many positions and visible counts"));
        }
        for node in graph.nodes() {
            if let Op::Embed { table } = &node.op
                && let Some(token) = self.tokens.iter().find(|&&token| token as usize >= table.rows())
            {
                return Err(format!("token id {token} is outside the vocabulary of {}", table.rows()));
            }
        }
        if !self.scored.is_sorted_by(|a, b| a < b) || self.scored.last().is_some_and(|&row| row as usize >= rows) {
            return Err(format!("the scored rows must rise and be below {rows}"));
        }
        if !self.picks.is_empty() && self.picks.len() != self.scored.len() {
            return Err(format!("{} picks for {} scored rows", self.picks.len(), self.scored.len()));
        }
        match graph.logit_count() {
            Some(logit_count) => self.picks.iter().try_for_each(|pick| pick.check(logit_count)),
            None if self.read_logits || !self.picks.is_empty() => Err("the graph has no head".into()),
            None => Ok(()),
        }
    }

    fn check_sequences(&self, graph: &Graph, page_count: usize) -> Result<(), String> {
        let mut next_row = 0;
        for Sequence { rows, first_slot, pages } in &self.sequences {
            let Some(visible) = self.visible.get(rows.clone()).filter(|_| rows.start == next_row) else {
                return Err(format!("rows {rows:?} don't follow row {next_row} among {}", self.tokens.len()));
            };
            next_row = rows.end;
            let slots = first_slot.saturating_add(rows.len());
            if let Some(count) = visible.iter().find(|&&count| count == 0 || count as usize > slots) {
                return Err(format!("a row can't see {count} of its sequence's {slots} slots"));
            }
            let table = self.pages.get(pages.clone()).unwrap_or_default();
            let holds = table.len() * PAGE_SLOTS >= slots && table.iter().all(|&page| (page as usize) < page_count);
            if graph.cache().is_some() && !holds {
                return Err(format!("{slots} slots don't fit {} pages from a cache of {page_count}", table.len()));
            }
        }
        if next_row == self.tokens.len() { Ok(()) } else { Err(format!("row {next_row} is in no sequence")) }
    }
}
