//! The rules by which rows choose experts, in f32. Ties go to the lowest index.

/// One expert that a row takes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Choice {
    /// Its index.
    pub expert: u32,
    /// What its output is multiplied by.
    pub weight: f32,
}

/// What narrows the experts that a row chooses from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// The experts form consecutive groups, each ranked by the sum of its two best. A row keeps its best groups.
    Groups {
        /// The number of groups.
        count: usize,
        /// How many a row keeps.
        kept: usize,
    },
    /// In each aligned block of a sequence's slots, an expert is ranked by its best rank over the block's rows that
    /// are in the batch. The block keeps its best experts.
    Block {
        /// The slots in a block.
        size: usize,
        /// How many experts it keeps.
        capacity: usize,
    },
}

/// A sigmoid router. With `score = sigmoid(logit)`, experts are ranked by `score + bias` and weighted by `score`.
#[derive(Debug, Clone, PartialEq)]
pub struct Router {
    /// One for each expert.
    pub bias: Vec<f32>,
    /// How many experts a row takes.
    pub top_k: usize,
    /// What narrows its choice.
    pub limit: Limit,
    /// Whether the weights are divided by their sum plus 1e-20. It has no effect when `top_k` is 1.
    pub normalise: bool,
    /// Multiplies the weights last.
    pub scale: f32,
}

/// Working space for [`Router::choose`], kept so that a step allocates nothing.
#[derive(Debug, Default)]
pub struct RouterScratch {
    kept: Vec<Ranked>,
    chosen: Vec<Ranked>,
}

type Ranked = (usize, f32);

impl Router {
    /// How many consecutive slots are routed together.
    pub fn block_size(&self) -> usize {
        match self.limit {
            Limit::Groups { .. } => 1,
            Limit::Block { size, .. } => size,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let experts = self.bias.len();
        let allowed = match self.limit {
            Limit::Groups { count, kept } if (1..=count).contains(&kept) && experts.is_multiple_of(count) => {
                experts / count * kept
            }
            Limit::Block { size, capacity } if size > 0 => capacity.min(experts),
            limit => return Err(format!("{limit:?} doesn't fit {experts} experts")),
        };
        if (1..=allowed).contains(&self.top_k) {
            Ok(())
        } else {
            Err(format!("a row can't take {} of {allowed} experts", self.top_k))
        }
    }

    /// Routes the rows of one [block](Self::block_size). `scores` has each row's sigmoids, and `choices` gets
    /// `top_k` for each row, in order of index. They are distinct experts even where a score is NaN.
    pub fn choose(&self, scores: &[f32], choices: &mut [Choice], scratch: &mut RouterScratch) {
        let (experts, RouterScratch { kept, chosen }) = (self.bias.len(), scratch);
        let rows = scores.chunks_exact(experts);
        let rank = |row: &[f32], expert: usize| row[expert] + self.bias[expert];
        if let Limit::Block { capacity, .. } = self.limit {
            let best_rank = |expert| rows.clone().map(|row| rank(row, expert)).fold(f32::NEG_INFINITY, f32::max);
            keep_best(kept, capacity, (0..experts).map(|expert| (expert, best_rank(expert))));
        }
        for (row, choices) in rows.zip(choices.chunks_exact_mut(self.top_k)) {
            let mut span = 1;
            if let Limit::Groups { count, kept: groups } = self.limit {
                span = experts / count;
                let group_rank = |first| sum_of_two_best((first..first + span).map(|expert| rank(row, expert)));
                keep_best(kept, groups, (0..experts).step_by(span).map(|first| (first, group_rank(first))));
            }
            let allowed = kept.iter().flat_map(|&(first, _)| first..first + span);
            keep_best(chosen, self.top_k, allowed.map(|expert| (expert, rank(row, expert))));
            let sum: f32 = chosen.iter().map(|&(expert, _)| row[expert]).sum();
            let divisor = if self.normalise && self.top_k > 1 { sum + 1e-20 } else { 1.0 };
            for (choice, &(expert, _)) in choices.iter_mut().zip(chosen.iter()) {
                *choice = Choice { expert: expert as u32, weight: row[expert] / divisor * self.scale };
            }
        }
    }
}

/// Leaves in `best` the `count` highest of `items`. Both are in order of index.
fn keep_best(best: &mut Vec<Ranked>, count: usize, items: impl Iterator<Item = Ranked>) {
    best.clear();
    items.for_each(|item| {
        if best.len() == count && best.last().is_some_and(|worst| item.1 > worst.1) {
            best.pop();
        }
        if best.len() < count {
            best.insert(best.partition_point(|other| other.1 >= item.1), item);
        }
    });
    best.sort_unstable_by_key(|&(index, _)| index);
}

/// A group of one is ranked by that one.
fn sum_of_two_best(ranks: impl Iterator<Item = f32>) -> f32 {
    let lowest = (f32::NEG_INFINITY, f32::NEG_INFINITY);
    let (first, second) = ranks.fold(lowest, |(first, second), rank| {
        if rank > first { (rank, first) } else { (first, if rank > second { rank } else { second }) }
    });
    if second == f32::NEG_INFINITY { first } else { first + second }
}
