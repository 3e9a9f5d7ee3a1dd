//! Who holds each page of the KV cache: running sequences, and the prefixes that finished ones left for reuse.
//!
//! Kept prefixes give way before the cache grows past its allowance, so it never has more pages than the larger of
//! that allowance and the most that running sequences have needed at once.

use std::collections::{BTreeMap, VecDeque};

use neap_ir::PAGE_SLOTS;

/// Tokens whose keys and values are in `pages`, as far as they make whole blocks.
struct Prefix {
    /// It decides what each position saw, so the same tokens under another block length are another prefix.
    block_length: usize,
    tokens: Vec<u32>,
    pages: Vec<u32>,
}

impl Prefix {
    /// How many leading `tokens`, in whole blocks, this holds.
    fn shared_with(&self, tokens: &[u32], block_length: usize) -> usize {
        if block_length != self.block_length {
            return 0;
        }
        let same = self.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
        same - same % block_length
    }
}

pub(crate) struct Cache {
    /// For each page, how many sequences and prefixes hold it.
    holders: Vec<u32>,
    free: Vec<u32>,
    /// The least recently used comes first.
    prefixes: VecDeque<Prefix>,
    /// The prompts of running sequences, which hold the pages themselves.
    loans: BTreeMap<u64, Prefix>,
    loan_count: u64,
    /// The size up to which the cache grows rather than forget a prefix. At 0 none is kept.
    allowance: usize,
}

impl Cache {
    pub fn new(allowance_tokens: usize) -> Self {
        let allowance = allowance_tokens.div_ceil(PAGE_SLOTS);
        Self {
            holders: Vec::new(),
            free: Vec::new(),
            prefixes: VecDeque::new(),
            loans: BTreeMap::new(),
            loan_count: 0,
            allowance,
        }
    }

    /// Takes `count` pages. If it has too few, it first asks `grow` for storage for a new total.
    pub fn take<E>(&mut self, count: usize, grow: impl FnOnce(usize) -> Result<(), E>) -> Result<Vec<u32>, E> {
        let room = self.allowance.saturating_sub(self.holders.len());
        while self.free.len() + room < count && self.forget_one_page() {}
        if self.free.len() < count {
            let total = self.holders.len() + count - self.free.len();
            grow(total)?;
            self.free.extend(self.holders.len() as u32..total as u32);
            self.holders.resize(total, 0);
        }
        let pages = self.free.split_off(self.free.len() - count);
        self.hold(&pages);
        Ok(pages)
    }

    pub fn release(&mut self, pages: &[u32]) {
        for &page in pages {
            self.holders[page as usize] -= 1;
            if self.holders[page as usize] == 0 {
                self.free.push(page);
            }
        }
    }

    /// The longest kept or lent run of whole blocks that `tokens` starts with: its length, and its pages, which the caller now
    /// holds too and must not write to.
    pub fn share_prefix(&mut self, tokens: &[u32], block_length: usize) -> (usize, Vec<u32>) {
        let known = self.prefixes.iter().chain(self.loans.values()).enumerate();
        let matches = known.map(|(index, prefix)| (prefix.shared_with(tokens, block_length), index, prefix));
        let Some((length @ 1.., index, prefix)) = matches.max_by_key(|found| found.0) else {
            return (0, Vec::new());
        };
        let pages = prefix.pages[..length.div_ceil(PAGE_SLOTS)].to_vec();
        self.hold(&pages);
        let used = self.prefixes.remove(index);
        self.prefixes.extend(used);
        (length, pages)
    }

    /// Keeps the whole blocks `tokens` for later requests. Nobody may write to `pages` from now on.
    pub fn keep_prefix(&mut self, tokens: &[u32], block_length: usize, pages: &[u32]) {
        let is_known = |prefix: &Prefix| prefix.shared_with(tokens, block_length) == tokens.len();
        if self.allowance == 0 || tokens.is_empty() || self.prefixes.iter().any(is_known) {
            return;
        }
        let pages = pages[..tokens.len().div_ceil(PAGE_SLOTS)].to_vec();
        self.hold(&pages);
        for prefix in std::mem::take(&mut self.prefixes) {
            if prefix.block_length == block_length && tokens.starts_with(&prefix.tokens) {
                self.release(&prefix.pages);
            } else {
                self.prefixes.push_back(prefix);
            }
        }
        self.prefixes.push_back(Prefix { block_length, tokens: tokens.to_vec(), pages });
    }

    /// Offers a running sequence's whole blocks `tokens` to others, until it ends the loan that this returns.
    pub fn lend_prefix(&mut self, tokens: &[u32], block_length: usize, pages: &[u32]) -> Option<u64> {
        (self.allowance > 0 && !tokens.is_empty()).then(|| {
            self.loan_count += 1;
            self.loans.insert(self.loan_count, Prefix { block_length, tokens: tokens.to_vec(), pages: pages.to_vec() });
            self.loan_count
        })
    }

    pub fn end_loan(&mut self, loan: u64) {
        self.loans.remove(&loan);
    }

    pub fn forget_prefixes(&mut self) {
        while self.forget_one_page() {}
    }

    /// How many pages running sequences hold, and how many more only kept prefixes hold.
    pub fn pages_in_use(&self) -> (usize, usize) {
        let mut sequences = self.holders.clone();
        for &page in self.prefixes.iter().flat_map(|prefix| &prefix.pages) {
            sequences[page as usize] -= 1;
        }
        let running = sequences.iter().filter(|&&count| count > 0).count();
        (running, self.holders.len() - self.free.len() - running)
    }

    fn hold(&mut self, pages: &[u32]) {
        pages.iter().for_each(|&page| self.holders[page as usize] += 1);
    }

    /// Shortens the least recently used prefix, if there is any.
    fn forget_one_page(&mut self) -> bool {
        let Some(oldest) = self.prefixes.front_mut() else { return false };
        let last = oldest.pages.pop();
        oldest.tokens.truncate(oldest.pages.len() * PAGE_SLOTS);
        if oldest.pages.is_empty() {
            self.prefixes.pop_front();
        }
        self.release(last.as_slice());
        true
    }
}
