//! The attention kernel: a tile of keys at a time, with a running softmax.
//!
//! Each lane is a query, and keys and values are broadcast. So the softmax needs no work across lanes, and a query's
//! result doesn't depend on its neighbours. With `PAIRS` both products are in 16-bit integers, two to a lane, with a
//! scale for each query, key and value.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use half::f16;
use neap_ir::PAGE_SLOTS;
use neap_quant::DType;

use crate::buffer::Buffer;
use crate::cache::{Cache, Side};
use crate::matmul::Cursor;

use crate::simd::math::{ROUNDER, exp, max_magnitude};
use crate::simd::{Floats, prefetch_near};

/// Six broadcasts by two vectors of queries fill 16 registers.
const HEIGHT: usize = 6;
const TILE_PAGES: usize = 3;
const TILE: usize = TILE_PAGES * PAGE_SLOTS;
/// The pairs of lines of the next tile that are asked for with each six keys.
const PREFETCHES: usize = 6;

type Two<S> = [<S as Floats>::F; 2];

pub(super) struct Job<'a, 'out> {
    pub(super) cache: &'a Cache,
    pub(super) pages: &'a [u32],
    pub(super) layer: usize,
    pub(super) kv_head: usize,
    pub(super) size: usize,
    pub(super) count: usize,
    /// Each query, and how many keys it sees.
    pub(super) query: &'a dyn Fn(usize) -> (&'a [f32], u32),
    pub(super) output: &'a dyn Fn(usize) -> &'out mut [f32],
}

#[derive(Default)]
pub(crate) struct Space {
    bundles: Buffer,
    keys: Buffer,
    values: Buffer,
    scores: Buffer,
}

impl Space {
    pub(crate) fn bytes(&self) -> usize {
        [&self.bundles, &self.keys, &self.values, &self.scores].into_iter().map(Buffer::bytes).sum()
    }
}

/// The state of two vectors of queries.
struct Bundle<'a, S: Floats> {
    scale: &'a mut Two<S>,
    /// The keys that each sees from this tile on, up to a tile's worth.
    visible: &'a mut Two<S>,
    highest: &'a mut Two<S>,
    mass: &'a mut Two<S>,
    queries: &'a mut [Two<S>],
    sums: &'a mut [Two<S>],
}

impl<'a, S: Floats> Bundle<'a, S> {
    const SCALARS: usize = 4;

    #[inline(always)]
    fn new(memory: &'a mut [Two<S>]) -> Self {
        let ([scale, visible, highest, mass], rest) = memory.split_first_chunk_mut().expect("a bundle has its scalars");
        let (queries, sums) = rest.split_at_mut(rest.len() / 2);
        Self { scale, visible, highest, mass, queries, sums }
    }
}

/// A tile of the cache, unpacked. Each key or value is `stride` floats apart.
struct Tile<'a> {
    keys: &'a mut [f32],
    values: &'a mut [f32],
    key_scales: [f32; TILE],
    value_scales: [f32; TILE],
    stride: usize,
    size: usize,
}

#[inline(always)]
fn lanes<T: Pod>(vectors: &mut T) -> &mut [f32] {
    cast_slice_mut(std::slice::from_mut(vectors))
}

#[inline(always)]
pub(super) fn attend<S: Floats, const PAIRS: bool>(s: S, job: &Job<'_, '_>, space: &mut Space) {
    let (width, size) = (2 * S::LANES, job.size);
    let stride = size.next_multiple_of(width);
    let bundle_len = Bundle::<S>::SCALARS + 2 * stride;
    let bundles = space.bundles.resize::<Two<S>>(job.count.div_ceil(width) * bundle_len);
    bundles.fill(Zeroable::zeroed());
    let (keys, values) = (space.keys.resize(TILE * stride), space.values.resize(TILE * stride));
    let mut tile = Tile { keys, values, key_scales: [1.0; TILE], value_scales: [1.0; TILE], stride, size };
    let scores = space.scores.resize::<Two<S>>(TILE);

    let mut key_count = 0;
    for index in 0..job.count {
        // Another core probably made the queries.
        prefetch_near((job.query)((index + 4).min(job.count - 1)).0);
        let (bundle, lane) =
            (Bundle::<S>::new(&mut bundles[index / width * bundle_len..][..bundle_len]), index % width);
        let ((query, visible), row) = ((job.query)(index), &mut tile.keys[..stride]);
        row[..size].copy_from_slice(query);
        row[size..].fill(0.0);
        let scale = if PAIRS { pair_neighbours(s, row) } else { 1.0 };
        for (vectors, &value) in bundle.queries.iter_mut().zip(&*row) {
            lanes(vectors)[lane] = value;
        }
        lanes(bundle.scale)[lane] = scale / (size as f32).sqrt();
        *bundle.highest = [s.splat(f32::MIN); 2];
        key_count = key_count.max(visible as usize);
    }

    for first in (0..key_count).step_by(TILE) {
        tile.load::<S, PAIRS>(s, job, first, TILE.min(key_count - first));
        let mut ahead = [None; TILE_PAGES];
        let later_pages = job.pages[..key_count.div_ceil(PAGE_SLOTS)].iter().skip((first + TILE) / PAGE_SLOTS);
        for (cursor, &page) in ahead.iter_mut().zip(later_pages) {
            let heads = [Side::Keys, Side::Values].map(|side| job.cache.heads(page, job.layer, job.kv_head, side));
            *cursor = Some(Cursor::new(heads, job.count.div_ceil(width) * (PAGE_SLOTS / HEIGHT) * PREFETCHES));
        }
        for (index, memory) in bundles.chunks_exact_mut(bundle_len).enumerate() {
            let (mut bundle, mut seen) = (Bundle::<S>::new(memory), 0);
            for (lane, query) in lanes(bundle.visible).iter_mut().zip(index * width..job.count) {
                let visible = ((job.query)(query).1 as usize).saturating_sub(first).min(TILE);
                (*lane, seen) = (visible as f32, seen.max(visible));
            }
            if seen > 0 {
                let scores = &mut scores[..seen.next_multiple_of(HEIGHT)];
                tile.score::<S, PAIRS>(s, &bundle, scores, &mut ahead);
                let (fade, scale) = tile.soften::<S, PAIRS>(s, &mut bundle, scores);
                tile.mix::<S, PAIRS>(s, &scores[..scores.len() >> usize::from(PAIRS)], fade, scale, bundle.sums);
            }
        }
    }

    for index in 0..job.count {
        let (bundle, lane) =
            (Bundle::<S>::new(&mut bundles[index / width * bundle_len..][..bundle_len]), index % width);
        let share = lanes(bundle.mass)[lane].recip();
        for (out, sums) in (job.output)(index).iter_mut().zip(bundle.sums) {
            *out = lanes(sums)[lane] * share;
        }
    }
}

impl Tile<'_> {
    #[inline(always)]
    fn load<S: Floats, const PAIRS: bool>(&mut self, s: S, job: &Job<'_, '_>, first: usize, count: usize) {
        let (stride, head_bytes) = (self.stride, job.cache.head_bytes());
        for (side, rows) in [(Side::Keys, &mut *self.keys), (Side::Values, &mut *self.values)] {
            let pages = rows[..count * stride].chunks_mut(PAGE_SLOTS * stride).zip(&job.pages[first / PAGE_SLOTS..]);
            for (rows, &page) in pages {
                let heads = job.cache.heads(page, job.layer, job.kv_head, side).chunks_exact(head_bytes);
                for (row, head) in rows.chunks_exact_mut(stride).zip(heads) {
                    widen(s, job.cache.dtype, head, row);
                }
            }
            rows[count * stride..count.next_multiple_of(HEIGHT) * stride].fill(0.0);
        }
        if !PAIRS {
            return;
        }
        let (values, vectors): (&mut [S::F], _) = (cast_slice_mut(self.values), stride / S::LANES);
        for (key, row) in self.keys.chunks_exact_mut(stride).take(count.next_multiple_of(HEIGHT)).enumerate() {
            self.value_scales[key] = step(cast_slice(&values[key * vectors..][..vectors]), TILE);
            // A NaN among the values would be lost in the integers, so it spoils the score instead.
            self.key_scales[key] = pair_neighbours(s, row) + 0.0 * self.value_scales[key];
        }
        for pair in 0..count.next_multiple_of(HEIGHT) / 2 {
            let reciprocals =
                [s.splat(self.value_scales[2 * pair].recip()), s.splat(self.value_scales[2 * pair + 1].recip())];
            for index in 0..vectors {
                let both = [values[2 * pair * vectors + index], values[(2 * pair + 1) * vectors + index]];
                values[pair * vectors + index] = round_and_pair(s, both, reciprocals);
            }
        }
    }

    /// The keys times the queries, before their scales.
    #[inline(always)]
    fn score<S: Floats, const PAIRS: bool>(
        &self,
        s: S,
        bundle: &Bundle<'_, S>,
        scores: &mut [Two<S>],
        ahead: &mut [Option<Cursor>; TILE_PAGES],
    ) {
        let queries = &bundle.queries[..if PAIRS { self.stride / 2 } else { self.size }];
        let groups = scores.as_chunks_mut::<HEIGHT>().0.iter_mut().zip(self.keys.chunks(HEIGHT * self.stride));
        for (group, (scores, keys)) in groups.enumerate() {
            if let Some(Some(cursor)) = ahead.get_mut(group / (PAGE_SLOTS / HEIGHT)) {
                cursor.prefetch(PREFETCHES);
            }
            let mut rows = [keys; HEIGHT];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = &keys[index * self.stride..][..queries.len()];
            }
            let mut sums = [[s.splat(0.0); 2]; HEIGHT];
            for (index, &queries) in queries.iter().enumerate() {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    multiply_add::<S, PAIRS>(s, row[index], queries, sums);
                }
            }
            *scores = sums;
        }
    }

    /// Turns scores into weights for the values. Returns what the earlier sums are multiplied by, and the new ones.
    #[inline(always)]
    fn soften<S: Floats, const PAIRS: bool>(
        &self,
        s: S,
        bundle: &mut Bundle<'_, S>,
        scores: &mut [Two<S>],
    ) -> (Two<S>, Two<S>) {
        let (mut fade, mut scale) = ([s.splat(1.0); 2], [s.splat(1.0); 2]);
        for half in 0..2 {
            let (mut highest, mut key) = (bundle.highest[half], s.splat(0.0));
            for (scores, &key_scale) in scores.iter_mut().zip(&self.key_scales) {
                let score = if PAIRS { s.mul(s.i32_to_f32(scores[half]), s.splat(key_scale)) } else { scores[half] };
                scores[half] =
                    s.if_less(key, bundle.visible[half], s.mul(score, bundle.scale[half]), s.splat(f32::NEG_INFINITY));
                (highest, key) = (s.max(highest, scores[half]), s.add(key, s.splat(1.0)));
            }
            let (mut mass, mut heaviest) = (s.splat(0.0), s.splat(1e-30));
            for (scores, &value_scale) in scores.iter_mut().zip(&self.value_scales) {
                let weight = exp(s, s.sub(scores[half], highest));
                scores[half] = if PAIRS { s.mul(weight, s.splat(value_scale)) } else { weight };
                (mass, heaviest) = (s.add(mass, weight), s.max(heaviest, scores[half]));
            }
            fade[half] = exp(s, s.sub(bundle.highest[half], highest));
            (bundle.highest[half], bundle.mass[half]) = (highest, s.mul_add(bundle.mass[half], fade[half], mass));
            if PAIRS {
                scale[half] = s.div(heaviest, s.splat(largest_integer(TILE)));
                let reciprocals = [s.div(s.splat(1.0), scale[half]); 2];
                for pair in 0..scores.len() / 2 {
                    scores[pair][half] =
                        round_and_pair(s, [scores[2 * pair][half], scores[2 * pair + 1][half]], reciprocals);
                }
            }
        }
        (fade, scale)
    }

    /// `sums = sums * fade + values · weights * scale`.
    #[inline(always)]
    fn mix<S: Floats, const PAIRS: bool>(
        &self,
        s: S,
        weights: &[Two<S>],
        fade: Two<S>,
        scale: Two<S>,
        sums: &mut [Two<S>],
    ) {
        let (tall, rest) = sums[..self.size.next_multiple_of(2)].as_chunks_mut::<HEIGHT>();
        for (index, sums) in tall.iter_mut().enumerate() {
            self.mix_columns::<S, PAIRS, HEIGHT>(s, weights, [fade, scale], index * HEIGHT, sums);
        }
        for (index, sums) in rest.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            self.mix_columns::<S, PAIRS, 2>(s, weights, [fade, scale], tall.len() * HEIGHT + index * 2, sums);
        }
    }

    #[inline(always)]
    fn mix_columns<S: Floats, const PAIRS: bool, const N: usize>(
        &self,
        s: S,
        weights: &[Two<S>],
        [fade, scale]: [Two<S>; 2],
        first: usize,
        sums: &mut [Two<S>; N],
    ) {
        let mut mixed = [[s.splat(0.0); 2]; N];
        for (&weights, values) in weights.iter().zip(self.values.chunks_exact(self.stride)) {
            for (mixed, &value) in mixed.iter_mut().zip(&values[first..][..N]) {
                multiply_add::<S, PAIRS>(s, value, weights, mixed);
            }
        }
        for (sums, mixed) in sums.iter_mut().zip(mixed) {
            for half in 0..2 {
                let mixed = if PAIRS { s.mul(s.i32_to_f32(mixed[half]), scale[half]) } else { mixed[half] };
                sums[half] = s.mul_add(sums[half], fade[half], mixed);
            }
        }
    }
}

#[inline(always)]
fn multiply_add<S: Floats, const PAIRS: bool>(s: S, scalar: f32, vectors: Two<S>, sums: &mut Two<S>) {
    for (sum, vector) in sums.iter_mut().zip(vectors) {
        *sum = if PAIRS {
            s.pair_mul_add(s.splat(scalar), vector, *sum)
        } else {
            s.mul_add(s.splat(scalar), vector, *sum)
        };
    }
}

/// Reads one head of the cache, and pads it with zeros.
#[inline(always)]
fn widen<S: Floats>(s: S, dtype: DType, head: &[u8], row: &mut [f32]) {
    let (row, padding) = row.split_at_mut(head.len() / dtype.block_bytes());
    if !padding.is_empty() {
        padding.fill(0.0);
    }
    if dtype == DType::F32 {
        return row.copy_from_slice(cast_slice(head));
    }
    let whole = row.len() / S::LANES * S::LANES;
    for (out, halves) in row.chunks_exact_mut(S::LANES).zip(cast_slice(&head[..2 * whole])) {
        s.store(s.widen_f16(halves), out);
    }
    for (out, &half) in row[whole..].iter_mut().zip(head[2 * whole..].as_chunks().0) {
        *out = f16::from_le_bytes(half).to_f32();
    }
}

/// The largest operand for which a sum of this many products fits an i32.
#[inline(always)]
fn largest_integer(terms: usize) -> f32 {
    ((i32::MAX as f32 / terms as f32).sqrt() - 1.0).min(32_000.0)
}

/// The step that takes `values` to integers for a sum of this many `terms`.
#[inline(always)]
fn step(values: &[f32], terms: usize) -> f32 {
    (max_magnitude(values) + 1e-30) * largest_integer(terms).recip()
}

#[inline(always)]
fn round_and_pair<S: Floats>(s: S, [a, b]: Two<S>, reciprocals: Two<S>) -> S::F {
    s.pair(s.mul_add(a, reciprocals[0], s.splat(ROUNDER)), s.mul_add(b, reciprocals[1], s.splat(ROUNDER)))
}

/// Rounds a query or a key into its own first half, and returns its step.
#[inline(always)]
fn pair_neighbours<S: Floats>(s: S, row: &mut [f32]) -> f32 {
    let step = step(row, row.len());
    let vectors: &mut [S::F] = cast_slice_mut(row);
    for index in 0..vectors.len() / 2 {
        vectors[index] = round_and_pair(s, [vectors[2 * index], vectors[2 * index + 1]], [s.splat(step.recip()); 2]);
    }
    step
}
