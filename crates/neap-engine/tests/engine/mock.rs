//! A backend on which any stale, misplaced or missing cache entry changes the result.

use std::hash::{DefaultHasher, Hash, Hasher};

use neap_denoise::{DecoderKind, Draft, Options, SpecialIds};
use neap_engine::{Engine, EngineOptions, Generation, Step};
use neap_ir::*;
use neap_quant::{DType, HostTensor};

const VOCABULARY: u32 = 24;
/// A row that sees this token has NaN logits. It is padding, so it is never generated.
pub const POISON: u32 = 22;
/// A pass that holds this token fails.
pub const CRASH: u32 = 23;
/// The cache can't grow past this many pages.
pub const MAX_PAGES: usize = 40;
pub const PAGE_BYTES: usize = 2 * PAGE_SLOTS * size_of::<f32>();

#[derive(Clone, Copy, Default, Hash)]
struct Entry {
    token: u32,
    position: u32,
    /// A hash of what the row saw, as a second layer's keys would be.
    state: u64,
}

struct Mock;

struct MockProgram {
    graph: Graph,
    pages: Vec<[Entry; PAGE_SLOTS]>,
    /// For each scored row; `None` if it is poisoned.
    hidden: Vec<Option<u64>>,
    output: Output,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn pick(hidden: Option<u64>, pick: &Pick) -> Picked {
    let Some(hidden) = hidden else { return Picked { token: 0, confidence: f32::NAN } };
    let noise = pick.sampling.map(|sampling| sampling.random.to_bits());
    let token = (0..VOCABULARY).filter(|&id| pick.allows(id)).max_by_key(|id| hash((hidden, noise, id))).unwrap();
    Picked { token, confidence: (hash(hidden) % 1000) as f32 / 999.0 }
}

impl Backend for Mock {
    fn description(&self) -> String {
        "mock".into()
    }

    fn compile(&self, graph: &Graph, _: CompileOptions) -> Result<Box<dyn Program>> {
        Ok(Box::new(MockProgram { graph: graph.clone(), pages: vec![], hidden: vec![], output: Output::default() }))
    }
}

impl Program for MockProgram {
    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        if count > MAX_PAGES {
            return Err(Error::OutOfMemory(format!("{count} pages")));
        }
        self.pages.resize(count.max(self.pages.len()), Default::default());
        Ok(())
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.pages[to as usize] = self.pages[from as usize];
        Ok(())
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        batch.check(&self.graph, self.pages.len())?;
        if batch.tokens.contains(&CRASH) {
            return Err(Error::Device("the pass failed".into()));
        }
        self.hidden.clear();
        for sequence in &batch.sequences {
            let page = |slot: usize| batch.pages[sequence.pages.start + slot / PAGE_SLOTS] as usize;
            let seen = |pages: &[[Entry; PAGE_SLOTS]], row: usize| -> Vec<Entry> {
                (0..batch.visible[row] as usize).map(|slot| pages[page(slot)][slot % PAGE_SLOTS]).collect()
            };
            for (slot, row) in (sequence.first_slot..).zip(sequence.rows.clone()) {
                let entry = Entry { token: batch.tokens[row], position: batch.positions[row], state: 0 };
                self.pages[page(slot)][slot % PAGE_SLOTS] = entry;
            }
            for (slot, row) in (sequence.first_slot..).zip(sequence.rows.clone()) {
                let tokens: Vec<_> = seen(&self.pages, row).iter().map(|entry| entry.token).collect();
                self.pages[page(slot)][slot % PAGE_SLOTS].state = hash(tokens);
            }
            for &row in &batch.scored[batch.rows_of(sequence, Rows::Scored)] {
                let seen = seen(&self.pages, row as usize);
                let is_clean = seen.iter().all(|entry| entry.token != POISON);
                self.hidden.push(is_clean.then(|| hash((batch.positions[row as usize], seen))));
            }
        }
        self.output.picked = self.hidden.iter().zip(&batch.picks).map(|(&hidden, rule)| pick(hidden, rule)).collect();
        Ok(())
    }

    fn wait(&mut self) -> Result<&Output> {
        Ok(&self.output)
    }

    fn repick(&mut self, picks: &[(u32, Pick)]) -> Result<&[Picked]> {
        self.output.picked = picks.iter().map(|(row, rule)| pick(self.hidden[*row as usize], rule)).collect();
        Ok(&self.output.picked)
    }

    fn memory(&self) -> MemoryUse {
        MemoryUse { cache: self.pages.len() * PAGE_BYTES, scratch: 0 }
    }

    fn take_profile(&mut self) -> Vec<OpProfile> {
        Vec::new()
    }
}

pub fn engine(prefill_chunk: usize, prefix_cache_tokens: usize) -> Engine {
    let table = HostTensor::from_f32(DType::F32, &[VOCABULARY as usize, 3], &[0.0; 3 * VOCABULARY as usize]).unwrap();
    let mut builder = GraphBuilder::new();
    let x = builder.embed(table.clone()).unwrap();
    builder.store_kv(x, Heads { query: 1, kv: 1, size: 1 }).unwrap();
    let scored = builder.select(x).unwrap();
    builder.head(scored, table).unwrap();
    let options =
        EngineOptions { prefill_chunk, prefix_cache_tokens, pickable_ids: POISON, ..EngineOptions::new(4096) };
    Engine::new(&Mock, &builder.finish().unwrap(), options).unwrap()
}

pub fn ids() -> SpecialIds {
    SpecialIds { mask: 21, end: Vec::new(), delete: Some(19), split: Some(20) }
}

pub fn lengths(block_length: usize, gen_length: usize) -> Options {
    Options { block_length: Some(block_length), gen_length: Some(gen_length), ..Options::default() }
}

pub fn start(engine: &Engine, prompt: &[u32], block_length: usize, gen_length: usize) -> Generation {
    engine.start(DecoderKind::Fill, prompt, &lengths(block_length, gen_length), ids()).unwrap()
}

pub fn finish(generation: &mut Generation) -> Vec<Step> {
    std::iter::from_fn(|| generation.step().unwrap()).collect()
}

/// The drafts of a run with no engine and no cache: every pass runs the whole sequence.
pub fn plain(kind: DecoderKind, prompt: &[u32], options: &Options) -> Vec<Draft> {
    let mut decoder = neap_denoise::Decoder::new(kind, prompt, options, ids(), 4096).unwrap();
    let (mut drafts, mut tokens) = (Vec::new(), Vec::new());
    while let Some(ask) = decoder.ask() {
        if let neap_denoise::Ask::Pass(pass) = ask {
            tokens = pass.tokens.to_vec();
        }
        let state = |at: usize| hash(&tokens[..(at + 1).next_multiple_of(decoder.block_length())]);
        let entry = |at: usize| Entry { token: tokens[at], position: at as u32, state: state(at) };
        let seen: Vec<_> = (0..tokens.len()).map(entry).collect();
        let candidate = |&neap_denoise::Score { position, rule }| {
            let sampling = (rule.temperature > 0.0).then_some(Sampling {
                temperature: rule.temperature,
                top_k: None,
                top_p: None,
                random: rule.uniform,
                confidence: Confidence::Plain,
            });
            let rule = Pick { limit: POISON, banned: [Some(ids().mask), rule.banned[0], rule.banned[1]], sampling };
            let Picked { token, confidence } = pick(Some(hash((position as u32, &seen))), &rule);
            neap_denoise::Candidate { token, confidence }
        };
        let picks: Vec<_> = ask.scores().iter().map(candidate).collect();
        drafts.extend(decoder.tell(&picks).unwrap());
    }
    drafts
}
