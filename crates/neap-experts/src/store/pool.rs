//! The store as backends see it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use neap_ir::{Error, ExpertPool, LayerRouting, Measured, Pair, Result, SlotClass, SlotLoader, Split, Wave};

use super::mover::{Host, Job, Landed, Mover};
use super::{ExpertStore, State, lock};
use crate::file::{FileTier, Residents};
use crate::{ExpertId, Slots, Work, costs, trace};

impl ExpertStore {
    fn job(&self, slots: &Slots, id: ExpertId, slot: usize) -> Job {
        Job { id, class: self.layout.layers[id.layer].class, class_slot: slot - slots.range(id.layer).start, slot }
    }

    fn land(&self, state: &mut State, Landed { slot, time }: Landed) -> Result<()> {
        state.awaited.retain(|&awaited| awaited != slot);
        let id = state.placement.land(slot, time.is_ok(), &mut state.pass);
        let time = time?;
        state.pass.experts_move_time += time;
        self.note_copy(&mut state.costs, id, time);
        Ok(())
    }

    fn note_copy(&self, costs: &mut costs::Costs, id: ExpertId, time: Duration) {
        costs::learn(&mut costs.copy_per_byte, time.as_secs_f64() / self.layout.layers[id.layer].bytes as f64);
        self.with_ram(|ram| {
            ram.set_on_device(id, true);
            if self.plan.shares_ram {
                ram.forget(id);
            }
        });
    }

    /// Shows `change` the file tier's bookkeeping, if there is one.
    fn with_ram<T: Default>(&self, change: impl FnOnce(&mut Residents) -> T) -> T {
        self.host.file().map(|file| file.with_residents(change)).unwrap_or_default()
    }

    /// Notes the routing. Returns each expert's rows, and the chosen experts that aren't in RAM.
    fn take_in(&self, state: &mut State, routing: LayerRouting<'_>) -> (Vec<u32>, Vec<usize>) {
        if let Some((_, pass)) = &mut state.trace {
            let rows = routing.choices.chunks(routing.top_k.max(1));
            pass.experts.resize(routing.layer, Vec::new());
            pass.experts.push(rows.map(|row| row.iter().map(|choice| choice.expert).collect()).collect());
        }
        let counts = trace::counts(self.layout.experts, routing.choices.iter().map(|choice| choice.expert));
        let unread = self.with_ram(|ram| ram.observe(routing.layer, &counts));
        (counts, unread)
    }
}

impl ExpertPool for ExpertStore {
    fn is_whole(&self) -> bool {
        !self.plan.enabled
    }

    fn collects_times(&self) -> bool {
        self.collects_times
    }

    fn wants_routing(&self) -> bool {
        lock(&self.state).trace.is_some()
    }

    fn slot_classes(&self) -> Vec<SlotClass> {
        let state = lock(&self.state);
        let class = |layers: Vec<usize>| SlotClass { slots: state.placement.slots().range(layers[0]).len(), layers };
        self.layout.classes().into_iter().map(class).collect()
    }

    fn attach(&self, mut loader: Box<dyn SlotLoader>) -> Result<()> {
        let mut mover = lock(&self.mover);
        if mover.is_some() {
            return Err(Error::Device("an expert store serves one program".into()));
        }
        let State { placement, costs, .. } = &mut *lock(&self.state);
        let slots = placement.slots().clone();
        placement.fill(|id, slot| {
            let time = self.host.copy(loader.as_mut(), self.job(&slots, id, slot))?;
            self.note_copy(costs, id, time);
            Ok(())
        })?;
        // Loading is no part of the first pass.
        self.host.file().map(FileTier::take_counters);
        *mover = Some(Mover::start(Arc::clone(&self.host), loader)?);
        Ok(())
    }

    fn observe(&self, routing: LayerRouting<'_>) {
        let mut state = lock(&self.state);
        let (counts, _) = self.take_in(&mut state, routing);
        counts.into_iter().for_each(|rows| state.pass.count(self.plan.gpu.is_some(), rows));
    }

    fn split(&self, routing: LayerRouting<'_>) -> Result<Split> {
        let (mover, layer) = (lock(&self.mover), routing.layer);
        let mover = mover.as_ref().ok_or_else(|| Error::Device("no device is attached to the expert store".into()))?;
        let state = &mut *lock(&self.state);
        mover.landed().try_for_each(|landed| self.land(state, landed))?;
        let (counts, unread) = self.take_in(state, routing);
        let decision = state.placement.route(layer, &counts, &unread, &state.costs, &mut state.pass);
        self.with_ram(|ram| decision.demoted.iter().for_each(|&id| ram.set_on_device(id, false)));
        let slots = state.placement.slots();
        for promotion in &decision.moves {
            mover.send(self.job(slots, ExpertId { layer, expert: promotion.expert }, promotion.slot))?;
        }
        state.awaited.extend(decision.arriving().map(|(_, slot)| slot));
        let [ready, arriving, _] = decision.work(&counts, self.layout.layers[layer].bytes);
        state.gpu_work = state.gpu_work + ready + arriving;

        let table = |experts: &mut dyn Iterator<Item = (usize, usize)>| {
            let mut table = vec![None; counts.len()];
            experts.for_each(|(expert, slot)| table[expert] = Some((slot - slots.range(layer).start) as u32));
            table
        };
        Ok(Split { ready: table(&mut decision.ready.iter().copied()), arriving: table(&mut decision.arriving()) })
    }

    fn await_copies(&self) -> Result<()> {
        let mut outcome = Ok(());
        if let Some(mover) = &*lock(&self.mover) {
            while !lock(&self.state).awaited.is_empty() {
                let landed = mover.wait()?;
                outcome = outcome.and(self.land(&mut lock(&self.state), landed));
            }
        }
        outcome
    }

    fn supply(&self, layer: usize, pairs: &[Pair], wave: &mut Wave<'_>) -> Result<()> {
        let counts = trace::counts(self.layout.experts, pairs.iter().map(|pair| pair.expert));
        let (started, mut computing) = (Instant::now(), Duration::ZERO);
        match &*self.host {
            Host::Mapped(layers) => {
                wave(&layers[layer], pairs);
                computing = started.elapsed();
            }
            Host::File(file) => file.supply(layer, &counts, |indices, experts| {
                let renumbered = |pair: &Pair| {
                    Some(Pair { expert: indices.binary_search(&(pair.expert as usize)).ok()? as u32, ..*pair })
                };
                let (own, started) = (Vec::from_iter(pairs.iter().filter_map(renumbered)), Instant::now());
                wave(experts, &own);
                computing += started.elapsed();
            })?,
        }
        let work = counts.iter().map(|&rows| Work::new(self.layout.layers[layer].bytes, rows)).sum();
        let mut state = lock(&self.state);
        state.pass.cpu_compute_time += computing;
        state.costs.cpu.learn(work, started.elapsed().as_secs_f64());
        Ok(())
    }

    fn record(&self, measured: Measured) {
        let State { pass, costs, gpu_work, .. } = &mut *lock(&self.state);
        match measured {
            Measured::HostCompute(time) => pass.cpu_compute_time += time,
            Measured::DeviceCompute(time) => {
                pass.gpu_compute_time += time;
                costs.gpu.learn(std::mem::take(gpu_work), time.as_secs_f64());
            }
            Measured::DeviceExperts { experts, pairs } => {
                pass.gpu_calls += experts as u64;
                pass.gpu_tokens += pairs as u64;
            }
            Measured::RowsToHost { bytes, time } => {
                pass.token_bytes_to_cpu += bytes as u64;
                pass.cpu_tokens_move_time += time;
            }
            Measured::RowsToDevice { bytes, time } => {
                pass.token_bytes_to_gpu += bytes as u64;
                pass.gpu_tokens_move_time += time;
            }
        }
    }
}
