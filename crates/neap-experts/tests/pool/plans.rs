use neap_experts::{DeviceMemory, Error, Layout, Machine, Needs, Options, Plan};
use proptest::prelude::*;

const GIB: u64 = 1 << 30;

fn needs() -> Needs {
    let (host_dense, device_dense, cache) = (GIB / 2, GIB, GIB / 4);
    Needs { host_dense, device_dense, cache, ..Needs::new(Layout::uniform(16, 256, 4 << 20)) }
}

fn machine(ram_available: u64, total: u64, shares_ram: bool) -> Machine {
    Machine { ram_available, device: Some(DeviceMemory { total, free: total, shares_ram }) }
}

#[test]
fn tides_budget_is_what_the_reserve_leaves() {
    let budget = |total, options| {
        let plan = Plan::new(&needs(), &machine(64 * GIB, total, false), &options).unwrap();
        (plan.gpu_expert_budget_per_layer, plan.reserve_bytes, plan.enabled)
    };
    // A slot in every layer takes 1/16 GiB, and the rest of the model 1.25 GiB.
    let default = Options::default();
    assert_eq!(budget(4 * GIB, default), (20, 3 * GIB / 2, true));
    assert_eq!(budget(10 * GIB, Options { reserve_vram_gb: Some(0.0), ..default }), (124, GIB, true));
    assert_eq!(budget(8 * GIB, Options { vram_budget: Some(4 * GIB), ..default }), (44, 0, true));
    assert_eq!(budget(8 * GIB, Options { max_gpu_experts_per_layer: Some(7), ..default }), (7, 3 * GIB / 2, true));
    assert_eq!(budget(2 * GIB, default), (0, 3 * GIB / 2, true));
    assert_eq!(budget(20 * GIB, default), (256, 2 * GIB, false));
}

#[test]
fn a_shortfall_is_given_in_bytes() {
    let options = Options { vram_budget: Some(GIB), ..Options::default() };
    let refused = Plan::new(&needs(), &machine(64 * GIB, 8 * GIB, false), &options);
    assert!(matches!(refused, Err(Error::Shortfall { shortfall, .. }) if shortfall == GIB / 4));
}

#[test]
fn the_file_tier_starts_by_itself_when_the_model_exceeds_the_ram() {
    let slots = |ram_available| {
        Plan::new(&needs(), &Machine { ram_available, device: None }, &Options::default())
            .unwrap()
            .ram_experts_per_layer
    };
    assert_eq!(slots(17 * GIB), None);
    // A tenth is spared, and 0.75 GiB is not experts.
    assert_eq!(slots(10 * GIB), Some(132));
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn no_plan_exceeds_a_budget(
        ram in 0..24 * GIB,
        vram in proptest::option::of(0..24 * GIB),
        device in proptest::option::of((0..24 * GIB, any::<bool>())),
        cap in proptest::option::of(0..300_usize),
    ) {
        let options = Options { ram_budget: Some(ram), vram_budget: vram, max_gpu_experts_per_layer: cap, ..Options::default() };
        let device = device.map(|(total, shares_ram)| DeviceMemory { total, free: total / 8 * 7, shares_ram });
        let Ok(plan) = Plan::new(&needs(), &Machine { ram_available: 64 * GIB, device }, &options) else {
            prop_assert!(ram < 2 * GIB || device.is_some_and(|device| device.free.min(vram.unwrap_or(u64::MAX)) < 5 * GIB / 4));
            return Ok(());
        };
        let on_device = plan.gpu.map_or(0, |tier| tier.total());
        prop_assert!(on_device <= device.map_or(0, |device| device.free).min(vram.unwrap_or(u64::MAX)));
        prop_assert!(plan.gpu_expert_budget_per_layer <= cap.unwrap_or(256));
        let shared = if plan.shares_ram { on_device } else { 0 };
        prop_assert!(plan.ram.total() + shared <= ram);
        if plan.shares_ram {
            prop_assert_eq!(plan.gpu.unwrap().experts + plan.ram.experts + plan.file_bytes, 16 * GIB);
        }
    }
}
