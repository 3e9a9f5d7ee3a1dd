//! The rules that a config's values obey, whatever it came from.

use neap_ir::Limit;

use super::keys::*;
use super::{Config, Moe, Source, TokenIds};
use crate::Result;

/// Keeps every product of two sizes far from overflow.
const LARGEST_SIZE: usize = 1 << 24;

macro_rules! require {
    ($source:expr, $key:expr, $value:expr, $holds:expr, $($rule:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            let (name, rule) = ($source.name($key), format!($($rule)+));
            return Err($source.invalid(format!("`{name}` is {}, but must be {rule}", $value)));
        }
    };
}

impl Config {
    /// `source` only supplies the names for messages.
    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        let (query, kv) = (self.heads.query, self.heads.kv);
        let sizes = [(VOCAB, self.vocab_size), (HIDDEN, self.hidden_size), (LAYERS, self.layers)];
        check_sizes(source, &sizes)?;
        check_sizes(source, &[(QUERY_HEADS, query), (KV_HEADS, kv), (HEAD_SIZE, self.heads.size)])?;
        require!(source, KV_HEADS, kv, query.is_multiple_of(kv), "a divisor of the {query} query heads");
        require!(source, CONTEXT, self.context, self.context > 0, "positive");
        require!(source, NORM_EPS, self.norm_eps, (0.0..1.0).contains(&self.norm_eps), "from 0 to 1");
        self.check_rope(source)?;
        if self.moe_at(0).is_none() {
            check_sizes(source, &[(DENSE_WIDTH, self.dense_width)])?;
        }
        self.moe.iter().try_for_each(|moe| moe.check(source))?;
        self.token_ids.check(source, self.vocab_size)
    }

    fn check_rope(&self, source: &Source) -> Result<()> {
        let (dims, size, theta) = (self.rope.dims, self.heads.size, self.rope.theta);
        if dims > size || dims % 2 == 1 {
            let rule = format!("which must be an even number up to the head's {size}");
            return Err(source.invalid(format!("`{}` rotates {dims} dimensions, {rule}", source.name(ROTATED))));
        }
        require!(source, ROPE_THETA, theta, theta > 1.0 && theta.is_finite(), "above 1");
        let Some(yarn) = self.rope.yarn else { return Ok(()) };
        require!(source, YARN_FACTOR, yarn.factor, yarn.factor >= 1.0 && yarn.factor.is_finite(), "at least 1");
        require!(source, YARN_CONTEXT, yarn.original_context, yarn.original_context > 0, "positive");
        for (key, value) in
            [(YARN_FAST, yarn.beta_fast), (YARN_SLOW, yarn.beta_slow), (YARN_ATTENTION, yarn.attention_factor)]
        {
            require!(source, key, value, value > 0.0 && value.is_finite(), "positive");
        }
        Ok(())
    }
}

impl Moe {
    fn check(&self, source: &Source) -> Result<()> {
        let Self { experts, top_k, scale, .. } = *self;
        check_sizes(source, &[(EXPERTS, experts), (EXPERT_WIDTH, self.width)])?;
        require!(source, ROUTED_SCALE, scale, scale.is_finite(), "finite");
        let allowed = match self.limit {
            Limit::Groups { count, kept } => {
                require!(source, GROUPS, count, experts.is_multiple_of(count), "a divisor of the {experts} experts");
                require!(source, KEPT_GROUPS, kept, (1..=count).contains(&kept), "from 1 to the {count} groups");
                experts / count * kept
            }
            Limit::Block { size, capacity } => {
                check_sizes(source, &[(ROUTING_BLOCK, size), (CAPACITY, capacity)])?;
                capacity.min(experts)
            }
        };
        require!(source, TOP_K, top_k, (1..=allowed).contains(&top_k), "from 1 to the {allowed} that the router keeps");
        Ok(())
    }
}

impl TokenIds {
    pub(crate) fn check(&self, source: &Source, vocab_size: usize) -> Result<()> {
        let ends = self.ends.iter().map(|&id| (END, Some(id)));
        for (key, id) in ends.chain([(MASK, self.mask), (DELETE, self.delete), (SPLIT, self.split)]) {
            let Some(id) = id else { continue };
            require!(source, key, id, (id as usize) < vocab_size, "below the vocabulary's size, {vocab_size}");
        }
        Ok(())
    }
}

fn check_sizes(source: &Source, sizes: &[(Key, usize)]) -> Result<()> {
    for &(key, size) in sizes {
        require!(source, key, size, (1..=LARGEST_SIZE).contains(&size), "from 1 to {LARGEST_SIZE}");
    }
    Ok(())
}
