//! One sequence's pages of the KV cache.

use neap_ir::{PAGE_SLOTS, Program};

use crate::{Engine, Result};

/// The pages that a sequence may need beyond its slots: a shared prefix that ends inside a page has that page copied.
pub(crate) fn spare_pages(block_length: usize) -> usize {
    usize::from(!block_length.is_multiple_of(PAGE_SLOTS))
}

/// Pages that grow with the sequence and go back when it is dropped.
pub(crate) struct Sequence {
    pub engine: Engine,
    pub block_length: usize,
    pub pages: Vec<u32>,
    /// The leading slots, in whole blocks, that were computed from final tokens. They are never written again.
    pub committed: usize,
    loan: Option<u64>,
}

impl Sequence {
    pub fn new(engine: &Engine, block_length: usize) -> Self {
        Self { engine: engine.clone(), block_length, pages: Vec::new(), committed: 0, loan: None }
    }

    /// Starts an empty sequence from the longest kept prefix of `tokens`.
    pub fn reuse_prefix(&mut self, program: &mut dyn Program, tokens: &[u32]) -> Result<()> {
        let (length, pages) = self.engine.cache().share_prefix(tokens, self.block_length);
        self.pages = pages;
        if !length.is_multiple_of(PAGE_SLOTS) {
            // The rest of the last page will be written, so the sequence needs a copy of its own.
            let last = self.pages.len() - 1;
            self.reserve(program, length + PAGE_SLOTS)?;
            program.copy_page(self.pages[last], self.pages[last + 1])?;
            let shared = self.pages.swap_remove(last);
            self.engine.cache().release(&[shared]);
        }
        self.committed = length;
        Ok(())
    }

    /// Makes sure that there are pages for `slots` slots.
    pub fn reserve(&mut self, program: &mut dyn Program, slots: usize) -> Result<()> {
        let missing = slots.div_ceil(PAGE_SLOTS).saturating_sub(self.pages.len());
        if missing > 0 {
            self.pages.extend(self.engine.cache().take(missing, |total| program.reserve_pages(total))?);
        }
        Ok(())
    }

    /// Lets other requests share the committed blocks, which `tokens` starts with, while this one runs.
    pub fn lend(&mut self, tokens: &[u32]) {
        self.loan = self.engine.cache().lend_prefix(&tokens[..self.committed], self.block_length, &self.pages);
    }

    /// Ends the sequence, whose tokens start with `tokens`, and leaves its committed blocks for later requests.
    pub fn keep(self, tokens: &[u32]) {
        self.engine.cache().keep_prefix(&tokens[..self.committed], self.block_length, &self.pages);
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        let mut cache = self.engine.cache();
        if let Some(loan) = self.loan {
            cache.end_loan(loan);
        }
        cache.release(&self.pages);
    }
}
