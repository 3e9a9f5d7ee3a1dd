//! Dividing memory among the tiers.

use serde::Serialize;

use crate::{DeviceMemory, Error, Layout, Machine, Options, Policy, Result};

const DEFAULT_RESERVE_GIB: f64 = 1.5;
/// Without a budget, the file tier leaves this fraction of the available RAM to the rest of the system.
const SPARED_RAM: u64 = 10;

/// What a model needs, in bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Needs {
    /// Its routed experts.
    pub layout: Layout,
    /// Whether they are in files, which the file tier needs.
    pub is_on_disk: bool,
    /// Its other weights, as far as the host reads them.
    pub host_dense: u64,
    /// Its other weights on the device.
    pub device_dense: u64,
    /// The KV cache, which is on the device if there is one.
    pub cache: u64,
    /// Working memory on the host.
    pub host_working: u64,
    /// Working memory on the device.
    pub device_working: u64,
}

impl Needs {
    /// Experts in files, and nothing else.
    pub fn new(layout: Layout) -> Self {
        Self { layout, is_on_disk: true, ..Self::default() }
    }
}

/// The bytes that a plan puts in one tier.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tier {
    /// The most that it may use.
    pub budget: u64,
    /// Weights other than routed experts.
    pub dense: u64,
    /// The KV cache.
    pub cache: u64,
    /// Working memory, as estimated.
    pub working: u64,
    /// Routed experts.
    pub experts: u64,
}

impl Tier {
    /// All that it holds.
    pub fn total(&self) -> u64 {
        [self.dense, self.cache, self.working, self.experts].into_iter().fold(0, u64::saturating_add)
    }

    fn check(&self, budget: &'static str) -> Result<()> {
        let (Self { budget: available, dense, cache, working, experts }, needed) = (*self, self.total());
        if needed <= available {
            return Ok(());
        }
        let parts = format!(
            "{dense} for dense weights, {cache} for the KV cache, {working} for working memory and {experts} for experts"
        );
        Err(Error::Shortfall { budget, available, needed, shortfall: needed - available, parts })
    }
}

/// Where a model's bytes go. The fields up to `jump_steps` are TIDE's report.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Whether any expert is away from the other weights.
    pub enabled: bool,
    /// The device slots for each layer. Under the adaptive policy, layers lend them to each other.
    pub gpu_expert_budget_per_layer: usize,
    /// The routed layers.
    pub num_sparse_moe_layers: usize,
    /// One expert on the device: the mean, if layers differ.
    pub expert_param_bytes: u64,
    /// The device's free memory once all else is placed.
    pub gpu_free_bytes: u64,
    /// All of the device's memory.
    pub gpu_total_bytes: u64,
    /// What is left free there.
    pub reserve_bytes: u64,
    /// The refresh interval of [`Policy::Tide`].
    pub jump_steps: usize,
    /// The policy.
    pub policy: Policy,
    /// The experts in a routed layer.
    pub experts_per_layer: usize,
    /// The file tier's RAM slots for each layer, or `None` if the experts are simply mapped.
    pub ram_experts_per_layer: Option<usize>,
    /// The RAM that one such slot in every layer takes.
    pub ram_bytes_per_slot: u64,
    /// Whether the device's memory is part of the RAM's budget.
    pub shares_ram: bool,
    /// The device, if there is one.
    pub gpu: Option<Tier>,
    /// The host's memory.
    pub ram: Tier,
    /// The experts that the two have no room for.
    pub file_bytes: u64,
    /// What a user should be told, such as that an option has no effect.
    pub notices: Vec<String>,
}

impl Plan {
    /// Gives the experts what the rest of the model leaves. A budget that can't hold the rest is an error.
    pub fn new(needs: &Needs, machine: &Machine, options: &Options) -> Result<Self> {
        options.check()?;
        let layout = &needs.layout;
        let cache = if machine.device.is_some() { 0 } else { needs.cache };
        let budget = options.ram_budget.unwrap_or(machine.ram_available);
        let mut plan = Self {
            num_sparse_moe_layers: layout.layers.len(),
            expert_param_bytes: layout.across_layers(|layer| layer.device_bytes) / layout.layers.len().max(1) as u64,
            jump_steps: options.refresh_interval(),
            policy: options.policy.unwrap_or_default(),
            experts_per_layer: layout.experts,
            ram_bytes_per_slot: layout.across_layers(|layer| layer.ram_bytes),
            ram: Tier { budget, dense: needs.host_dense, cache, working: needs.host_working, experts: 0 },
            ..Self::default()
        };
        if let Some(device) = machine.device {
            plan.divide_device(needs, device, options)?;
        }
        plan.divide_ram(needs, options)?;
        plan.enabled = plan.is_split() || plan.ram_experts_per_layer.is_some();
        plan.note_idle_options(machine, options);
        Ok(plan)
    }

    /// Whether a device holds only some of the experts.
    pub fn is_split(&self) -> bool {
        self.gpu.is_some() && self.gpu_expert_budget_per_layer < self.experts_per_layer
    }

    fn divide_device(&mut self, needs: &Needs, device: DeviceMemory, options: &Options) -> Result<()> {
        let wanted_reserve = (options.reserve_vram_gb.unwrap_or(DEFAULT_RESERVE_GIB) * f64::from(1 << 30)) as u64;
        let (mut name, free, reserve) = match options.vram_budget {
            Some(budget) if budget <= device.free => ("vram_budget", budget, 0),
            Some(_) => ("the GPU's free memory", device.free, 0),
            None => ("the GPU's free memory", device.free, wanted_reserve.max(device.total / 10)),
        };
        let (dense, cache, working) = (needs.device_dense, needs.cache, needs.device_working);
        let mut tier = Tier { budget: free, dense, cache, working, experts: 0 };
        let slot_bytes = needs.layout.across_layers(|layer| layer.device_bytes);
        let most = self.experts_per_layer.min(options.max_gpu_experts_per_layer.unwrap_or(usize::MAX));
        let mut room = free.saturating_sub(reserve);
        if device.shares_ram {
            let mut left = self.ram.budget.saturating_sub(self.ram.total());
            if left < tier.total().saturating_add(slot_bytes * self.experts_per_layer as u64)
                || most < self.experts_per_layer
            {
                left = left.saturating_sub(self.spared_ram(options) + self.ram_bytes_per_slot);
            }
            if left < tier.budget {
                (name, tier.budget) = ("the RAM that the GPU can share", left);
            }
            room = room.min(left);
        }
        tier.check(name)?;
        self.gpu_free_bytes = free - tier.total();
        self.gpu_expert_budget_per_layer = fitting(room.saturating_sub(tier.total()), slot_bytes).min(most);
        tier.budget = room.max(tier.total());
        tier.experts = slot_bytes * self.gpu_expert_budget_per_layer as u64;
        (self.gpu, self.gpu_total_bytes, self.reserve_bytes) = (Some(tier), device.total, reserve);
        self.shares_ram = device.shares_ram;
        Ok(())
    }

    fn spared_ram(&self, options: &Options) -> u64 {
        if options.ram_budget.is_some() { 0 } else { self.ram.budget / SPARED_RAM }
    }

    fn divide_ram(&mut self, needs: &Needs, options: &Options) -> Result<()> {
        let (spared, file_slot_bytes) = (self.spared_ram(options), needs.layout.across_layers(|layer| layer.bytes));
        let shared = self.gpu.filter(|_| self.shares_ram).map_or(0, |gpu| gpu.total());
        self.ram.budget = self.ram.budget.saturating_sub(shared);
        let away = self.experts_per_layer - self.gpu_expert_budget_per_layer;
        // Any expert may be demoted, so a mapping comes to hold them all.
        let is_mapped = away > 0 || !needs.is_on_disk;
        self.ram.experts = if is_mapped { file_slot_bytes * self.experts_per_layer as u64 } else { 0 };
        let holds_twice = self.shares_ram && self.gpu_expert_budget_per_layer > 0;
        if away > 0 && needs.is_on_disk && (holds_twice || self.ram.total() > self.ram.budget) {
            self.ram.experts = 0;
            let room = self.ram.budget.saturating_sub(spared).saturating_sub(self.ram.total());
            // With memory of its own, a device's experts may stay in RAM too, to be there when they are demoted.
            let most = if self.shares_ram { away } else { self.experts_per_layer };
            let slots = fitting(room, self.ram_bytes_per_slot).clamp(1, most);
            (self.ram_experts_per_layer, self.ram.experts) = (Some(slots), self.ram_bytes_per_slot * slots as u64);
            self.file_bytes = file_slot_bytes * away.saturating_sub(slots) as u64;
        }
        match (options.ram_budget, self.ram.check("the available RAM")) {
            (Some(_), _) => self.ram.check("ram_budget")?,
            // Mapped weights can be paged and the cache may never fill, so only a budget that was asked for refuses.
            (None, Err(shortfall)) => self.notices.push(format!("this may be very slow: {shortfall}")),
            (None, Ok(())) => {}
        }
        Ok(())
    }

    fn note_idle_options(&mut self, machine: &Machine, options: &Options) {
        let no_gpu = self.gpu.is_none().then_some("without a GPU");
        let no_experts = no_gpu.or((self.num_sparse_moe_layers == 0).then_some("on a model with no routed experts"));
        let no_moves = no_experts
            .or((!self.is_split()).then_some("when every expert fits on the GPU"))
            .or((self.gpu_expert_budget_per_layer == 0).then_some("when no expert is on the GPU"));
        let not_tide = (self.policy != Policy::Tide).then_some("unless the policy is tide");
        let has_budget = options.vram_budget.map(|_| "beside vram_budget");
        for (name, is_set, reason) in [
            ("policy", options.policy.is_some(), no_moves),
            ("jump_steps", options.jump_steps.is_some(), no_moves.or(not_tide)),
            ("max_gpu_experts_per_layer", options.max_gpu_experts_per_layer.is_some(), no_experts),
            ("reserve_vram_gb", options.reserve_vram_gb.is_some(), no_experts.or(has_budget)),
            ("vram_budget", options.vram_budget.is_some(), no_gpu),
        ] {
            self.notices.extend(reason.filter(|_| is_set).map(|reason| format!("{name} has no effect {reason}")));
        }
        if let Some((budget, device)) = options.vram_budget.zip(machine.device).filter(|(b, device)| *b > device.free) {
            self.notices.push(format!("vram_budget is {budget} bytes, but the GPU has only {} free", device.free));
        }
        if options.ram_budget.is_some() && self.ram.total() > machine.ram_available {
            let (planned, available) = (self.ram.total(), machine.ram_available);
            self.notices
                .push(format!("ram_budget allows {planned} bytes to be used, but only {available} are available"));
        }
    }
}

fn fitting(room: u64, each: u64) -> usize {
    room.checked_div(each).and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX)
}
