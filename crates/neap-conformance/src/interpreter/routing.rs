//! The routers, by sorting.

use neap_ir::{Limit, Router};

use super::dense::{Bounded, ULP, sigmoid};

/// One row's experts and their weights, in order of index.
#[derive(Debug, Clone)]
pub struct Route {
    pub choices: Vec<(u32, Bounded)>,
    /// Whether rounding could change the experts. An exact tie can't: it goes to the lowest index.
    pub close_call: bool,
}

/// Routes the rows of one block from their logits.
pub fn route(router: &Router, logits: &[Vec<Bounded>]) -> Vec<Route> {
    let experts = router.bias.len();
    let logit_error = logits.iter().flatten().map(|logit| logit.bound).fold(0.0, f64::max);
    // A sigmoid's slope is at most 1/4, and a comparison of groups involves four ranks.
    let margin = logit_error + 32.0 * ULP;
    let rank = |row: &[Bounded], expert: usize| sigmoid(row[expert].value) + f64::from(router.bias[expert]);
    let route_row = |row: &Vec<Bounded>| {
        let mut close_call = logits.iter().flatten().any(|logit| logit.value.is_nan());
        let mut best = |count: usize, mut items: Vec<(usize, f64)>| {
            items.sort_by(|a, b| b.1.total_cmp(&a.1));
            close_call |=
                items.get(count).map(|next| items[count - 1].1 - next.1).is_some_and(|gap| gap > 0.0 && gap < margin);
            let mut kept: Vec<usize> = items.iter().take(count).map(|item| item.0).collect();
            kept.sort_unstable();
            kept
        };
        let allowed: Vec<usize> = match router.limit {
            Limit::Groups { count, kept } => {
                let members = |group: usize| group * experts / count..(group + 1) * experts / count;
                let group_rank = |group| {
                    let mut ranks: Vec<f64> = members(group).map(|expert| rank(row, expert)).collect();
                    ranks.sort_by(|a, b| b.total_cmp(a));
                    ranks.iter().take(2).sum()
                };
                best(kept, (0..count).map(|group| (group, group_rank(group))).collect())
                    .into_iter()
                    .flat_map(members)
                    .collect()
            }
            Limit::Block { capacity, .. } => {
                let block_rank = |expert| logits.iter().map(|row| rank(row, expert)).fold(f64::NEG_INFINITY, f64::max);
                best(capacity, (0..experts).map(|expert| (expert, block_rank(expert))).collect())
            }
        };
        let chosen = best(router.top_k, allowed.into_iter().map(|expert| (expert, rank(row, expert))).collect());
        let sum: f64 = chosen.iter().map(|&expert| sigmoid(row[expert].value)).sum();
        let divisor = if router.normalise && router.top_k > 1 { sum + 1e-20 } else { 1.0 };
        // A sigmoid's relative error is at most its argument's error, and the divisor has as much again.
        let relative = 2.0 * row.iter().map(|logit| logit.bound).fold(0.0, f64::max) + 64.0 * ULP;
        let weigh = |expert: usize| {
            let value = sigmoid(row[expert].value) / divisor * f64::from(router.scale);
            (expert as u32, Bounded { value, bound: relative * value.abs() + 1e-12 })
        };
        Route { choices: chosen.into_iter().map(weigh).collect(), close_call }
    };
    logits.iter().map(route_row).collect()
}
