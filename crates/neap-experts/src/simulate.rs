//! Runs a policy over a trace on a machine that exists only as a few speeds.

use std::collections::VecDeque;
use std::convert::Infallible;

use crate::file::Residents;
use crate::{Costs, Counters, Error, ExpertId, Layout, Options, Placement, Rate, Result, TracePass, Work, trace};

/// A simulated machine and model. The default is a PCIe 4 desktop with 8 cores, and LLaDA2 mini in Q4_K_M.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hardware {
    /// The bytes of an expert.
    pub expert_bytes: u64,
    /// Its multiply-adds for one row.
    pub expert_macs: f64,
    /// The other weights that the GPU reads in a step.
    pub dense_bytes: f64,
    /// Bytes a second that the GPU reads.
    pub gpu_speed: f64,
    /// Bytes a second that the CPU reads.
    pub cpu_speed: f64,
    /// Its multiply-adds a second.
    pub cpu_macs: f64,
    /// The seconds added to each layer in which it works.
    pub cpu_overhead: f64,
    /// Bytes a second over the bus, which takes one copy at a time.
    pub bus_speed: f64,
    /// Bytes a second from the disk.
    pub disk_speed: f64,
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            expert_bytes: 1_900_000,
            expert_macs: 3.15e6,
            dense_bytes: 0.49e9,
            gpu_speed: 300e9,
            cpu_speed: 50e9,
            cpu_macs: 1200e9,
            cpu_overhead: 40e-6,
            bus_speed: 25e9,
            disk_speed: 3e9,
        }
    }
}

impl Hardware {
    /// Its speeds, as a policy sees them.
    pub fn costs(&self) -> Costs {
        let per_row_byte = self.expert_macs / self.expert_bytes as f64 / self.cpu_macs;
        Costs {
            cpu: Rate { fixed: self.cpu_overhead, per_byte: 1.0 / self.cpu_speed, per_row_byte },
            gpu: Rate { fixed: 0.0, per_byte: 1.0 / self.gpu_speed, per_row_byte: 0.0 },
            copy_per_byte: 1.0 / self.bus_speed,
        }
    }
}

/// One way to run a trace.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scenario {
    /// The experts in a layer.
    pub experts: usize,
    /// The device slots for each layer.
    pub gpu_experts: usize,
    /// The RAM slots for each layer, or `None` if all experts fit. Reads ahead of need are not simulated.
    pub ram_experts: Option<usize>,
    /// The policy and its settings.
    pub options: Options,
    /// Whether the bus, the GPU and the CPU work side by side, or in turn.
    pub overlap: bool,
}

/// A simulation's result.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Simulated {
    /// The mean pass.
    pub step_seconds: f64,
    /// The counts and bytes of all passes. It has no times.
    pub counters: Counters,
}

/// Runs `trace`, with the first experts resident at the start.
pub fn simulate(trace: &[TracePass], hardware: &Hardware, scenario: &Scenario) -> Result<Simulated> {
    scenario.options.check()?;
    let layers = trace.iter().map(|pass| pass.experts.len()).max().unwrap_or(0);
    if layers == 0 || scenario.ram_experts == Some(0) {
        return Err(Error::Invalid("a simulation needs a trace with some routing, and RAM for an expert".into()));
    }
    let layout = Layout::uniform(layers, scenario.experts, hardware.expert_bytes);
    trace.iter().try_for_each(|pass| pass.check(&layout))?;
    let mut run = Run {
        hardware,
        overlap: scenario.overlap,
        placement: Placement::new(&layout, scenario.gpu_experts, &scenario.options),
        ram: scenario.ram_experts.map(|slots| Residents::new(&layout, slots)),
        counters: Counters::default(),
        now: 0.0,
        disk_free: 0.0,
        copies: VecDeque::new(),
    };
    let Ok(()) = run.placement.fill(|id, _| {
        run.ram.iter_mut().for_each(|ram| ram.set_on_device(id, true));
        Ok::<_, Infallible>(())
    });
    for pass in trace {
        run.placement.begin_pass(&[pass.phase()]);
        for (layer, rows) in pass.experts.iter().enumerate() {
            run.now += hardware.dense_bytes / hardware.gpu_speed / layers as f64;
            run.layer(layer, &trace::counts(layout.experts, rows.iter().flatten().copied()));
        }
    }
    Ok(Simulated { step_seconds: run.now / trace.len() as f64, counters: run.counters })
}

struct Run<'a> {
    hardware: &'a Hardware,
    overlap: bool,
    placement: Placement,
    ram: Option<Residents>,
    counters: Counters,
    now: f64,
    disk_free: f64,
    /// When each copy under way lands, and its slot.
    copies: VecDeque<(f64, usize)>,
}

impl Run<'_> {
    fn layer(&mut self, layer: usize, counts: &[u32]) {
        while let Some((_, slot)) = self.copies.pop_front_if(|(landing, _)| *landing <= self.now) {
            let id = self.placement.land(slot, true, &mut self.counters);
            self.ram.iter_mut().for_each(|ram| ram.set_on_device(id, true));
        }
        let (costs, bytes) = (self.hardware.costs(), self.hardware.expert_bytes);
        let unread = self.ram.as_mut().map(|ram| ram.observe(layer, counts)).unwrap_or_default();
        let decision = self.placement.route(layer, counts, &unread, &costs, &mut self.counters);
        let [ready, arriving, host] = decision.work(counts, bytes);
        if let Some(ram) = &mut self.ram {
            decision.demoted.iter().for_each(|&id| ram.set_on_device(id, false));
        }
        let read = self.read_missing(layer, &decision.host, counts);
        let mut arrived = self.now;
        for promotion in &decision.moves {
            let in_ram =
                self.fetch(ExpertId { layer, expert: promotion.expert }).or(read.filter(|_| !promotion.awaited));
            let start = self.copies.back().map_or(self.now, |last| last.0).max(in_ram.unwrap_or(0.0));
            let landing = start + bytes as f64 * costs.copy_per_byte;
            self.copies.push_back((landing, promotion.slot));
            if promotion.awaited || !self.overlap {
                arrived = landing;
            }
        }
        let read = read.map(|read| read + costs.cpu.time(Work::new(bytes, 1)));
        let (cpu, gpu) = (costs.cpu.time(host).max(read.map_or(0.0, |read| read - self.now)), costs.gpu.time(ready));
        self.now = if self.overlap { arrived.max(self.now + cpu.max(gpu)) } else { arrived + cpu + gpu };
        self.now += costs.gpu.time(arriving);
    }

    /// Reads the CPU's experts that aren't in RAM, and returns when the last lands.
    fn read_missing(&mut self, layer: usize, experts: &[usize], counts: &[u32]) -> Option<f64> {
        let ram = self.ram.as_mut()?;
        let mut own = vec![0; counts.len()];
        experts.iter().for_each(|&expert| own[expert] = counts[expert]);
        let misses = ram.want(layer, &own, false);
        loop {
            ram.take_ready().into_iter().for_each(|(_, slot)| ram.slots.unpin(slot));
            let Some((_, slot, _)) = ram.next_read(false) else { break };
            ram.slots.finish_load(slot, true);
        }
        self.counters.ram_misses += misses as u64;
        (0..misses).map(|_| self.read()).reduce(f64::max)
    }

    /// Reads an expert for the device unless it is in RAM, and returns when it lands.
    fn fetch(&mut self, id: ExpertId) -> Option<f64> {
        let ram = self.ram.as_mut().filter(|ram| ram.slots.ready(id).is_none())?;
        let slot = ram.begin_load(id)?;
        ram.slots.finish_load(slot, true);
        Some(self.read())
    }

    fn read(&mut self) -> f64 {
        self.counters.file_bytes_read += self.hardware.expert_bytes;
        self.disk_free = self.disk_free.max(self.now) + self.hardware.expert_bytes as f64 / self.hardware.disk_speed;
        self.disk_free
    }
}
