//! The file tier: hot experts in RAM slots, and threads that read the others.

mod reader;
mod residents;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use neap_ir::Mlp;

pub use self::reader::Locate;
pub(crate) use self::reader::slot_bytes;
use self::reader::{Buffer, Reader};
pub(crate) use self::residents::Residents;
use crate::store::lock;
use crate::{Counters, Error, ExpertId, Layout, Result};

/// Reads under way at once, which is enough to fill an NVMe drive when each is hundreds of kilobytes.
const READERS: usize = 8;
/// A guess starts only while fewer reads than this are under way, so that it holds up no expert that is needed.
const IDLE_READS: usize = 2;

pub(crate) struct FileTier {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    reader: Reader,
    state: Mutex<State>,
    /// A reading thread may have work.
    readable: Condvar,
    /// A read has ended, or a slot can be spared.
    landed: Condvar,
}

struct State {
    residents: Residents,
    /// Absent while a thread reads into it.
    buffers: Vec<Option<Buffer>>,
    reading: usize,
    failure: Option<neap_ir::Error>,
    counters: Counters,
    closing: bool,
}

/// Experts that stay in their slots while this lives.
struct Pinned<'a> {
    shared: &'a Shared,
    slots: Vec<usize>,
    experts: Vec<Mlp>,
}

impl FileTier {
    pub fn new(layout: &Layout, per_layer: usize, experts: &[Arc<[Mlp]>], locate: &Locate<'_>) -> Result<Self> {
        let residents = Residents::new(layout, per_layer);
        let mut buffers = vec![None; residents.slots.states().len()];
        for layers in layout.classes() {
            for slot in residents.slots.range(layers[0]) {
                buffers[slot] = Some(Buffer::new(layout.layers[layers[0]].ram_bytes)?);
            }
        }
        let state =
            State { residents, buffers, reading: 0, failure: None, counters: Counters::default(), closing: false };
        let (reader, state) = (Reader::open(experts, locate)?, Mutex::new(state));
        let shared = Arc::new(Shared { reader, state, readable: Condvar::new(), landed: Condvar::new() });
        let mut tier = Self { shared, threads: Vec::new() };
        for index in 0..READERS {
            let shared = Arc::clone(&tier.shared);
            let thread = thread::Builder::new().name(format!("neap-read-{index}")).spawn(move || shared.read_on());
            tier.threads.push(thread.map_err(|error| Error::System(format!("could not start threads: {error}")))?);
        }
        Ok(tier)
    }

    /// Shows `wave` each expert that has rows in `counts`, with its index: those in RAM first, then the others.
    pub fn supply(&self, layer: usize, counts: &[u32], mut wave: impl FnMut(&[usize], &[Mlp])) -> neap_ir::Result<()> {
        let shared = &*self.shared;
        let mut state = lock(&shared.state);
        state.failure = None;
        state.counters.ram_misses += state.residents.want(layer, counts, true) as u64;
        shared.readable.notify_all();
        let mut ready = state.residents.take_ready();
        loop {
            let indices: Vec<usize> = ready.iter().map(|&(expert, _)| expert).collect();
            let pinned = shared.view(state, layer, &ready);
            wave(&indices, &pinned.experts);
            drop(pinned);

            let waiting = Instant::now();
            state = lock(&shared.state);
            ready = loop {
                if let Some(error) = state.failure.take() {
                    state.residents.abandon();
                    shared.landed.notify_all();
                    return Err(error);
                }
                match state.residents.take_ready() {
                    ready if !ready.is_empty() => break ready,
                    _ if state.residents.is_done() => return Ok(()),
                    _ => state = shared.landed.wait(state).unwrap_or_else(PoisonError::into_inner),
                }
            };
            state.counters.file_wait_time += waiting.elapsed();
        }
    }

    /// Shows `read` one expert. It goes through a slot, so that one read serves the CPU too and outlasts a demotion.
    pub fn with_expert<T>(&self, id: ExpertId, read: impl FnOnce(&Mlp) -> neap_ir::Result<T>) -> neap_ir::Result<T> {
        let shared = &*self.shared;
        let mut state = lock(&shared.state);
        loop {
            if let Some(slot) = state.residents.slots.pin(id) {
                return read(&shared.view(state, id.layer, &[(id.expert, slot)]).experts[0]);
            }
            let is_coming = state.residents.slots.holding(id).is_some();
            if let Some(slot) = if is_coming { None } else { state.residents.begin_load(id) } {
                let outcome;
                (state, outcome) = shared.load(state, id, slot);
                outcome.inspect_err(|_| shared.readable.notify_all())?;
            } else {
                state = shared.landed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Shows `change` the bookkeeping.
    pub fn with_residents<T>(&self, change: impl FnOnce(&mut Residents) -> T) -> T {
        change(&mut lock(&self.shared.state).residents)
    }

    pub fn take_counters(&self) -> Counters {
        std::mem::take(&mut lock(&self.shared.state).counters)
    }
}

impl Shared {
    /// Takes over the pins of a layer's `ready` experts and slots.
    fn view(&self, state: MutexGuard<'_, State>, layer: usize, ready: &[(usize, usize)]) -> Pinned<'_> {
        let view = |&(expert, slot): &(usize, usize)| {
            self.reader.view(ExpertId { layer, expert }, state.buffers[slot].as_ref().expect("a ready slot is at rest"))
        };
        Pinned {
            shared: self,
            slots: ready.iter().map(|&(_, slot)| slot).collect(),
            experts: ready.iter().map(view).collect(),
        }
    }

    fn read_on(&self) {
        let mut state = lock(&self.state);
        while !state.closing {
            let may_guess = state.reading < IDLE_READS;
            let Some((id, slot, is_guess)) = state.residents.next_read(may_guess) else {
                state = self.readable.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let outcome;
            (state, outcome) = self.load(state, id, slot);
            state.counters.prefetches += u64::from(is_guess && outcome.is_ok());
        }
    }

    /// Reads `id` into the slot that it is loading in, without holding the lock meanwhile.
    fn load<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        id: ExpertId,
        slot: usize,
    ) -> (MutexGuard<'a, State>, neap_ir::Result<()>) {
        let mut buffer = state.buffers[slot].take().expect("one thread loads a slot");
        let turn = state.residents.turn;
        state.reading += 1;
        drop(state);
        let read = self.reader.read(id, &mut buffer);

        state = lock(&self.state);
        state.reading -= 1;
        state.buffers[slot] = Some(buffer);
        state.residents.slots.finish_load(slot, read.is_ok());
        match &read {
            Ok(bytes) => state.counters.file_bytes_read += bytes,
            Err(error) => {
                if state.residents.read_failed(id, turn) {
                    state.failure = Some(error.clone());
                }
            }
        }
        self.landed.notify_all();
        (state, read.map(drop))
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        self.experts.clear();
        let mut state = lock(&self.shared.state);
        self.slots.iter().for_each(|&slot| state.residents.slots.unpin(slot));
        self.shared.landed.notify_all();
        if !state.residents.is_done() {
            self.shared.readable.notify_all();
        }
    }
}

impl Drop for FileTier {
    fn drop(&mut self) {
        lock(&self.shared.state).closing = true;
        self.shared.readable.notify_all();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
