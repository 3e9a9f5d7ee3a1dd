use std::collections::HashMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use neap_experts::{DeviceMemory, ExpertStore, Layout, Machine, Needs, Options, Phase, Plan, Policy};
use neap_ir::{Choice, Error, ExpertPool, GraphBuilder, LayerRouting, Limit, Mlp, Pair, Result, Router, SlotLoader};
use neap_quant::{DType, HostTensor};
use proptest::prelude::*;

const LAYERS: usize = 3;
const EXPERTS: usize = 16;
const SIZE: usize = 96;
const MATRIX_BYTES: usize = 4 * SIZE * SIZE;
/// Puts no matrix on a block of the disk.
const HEADER: usize = 13;

/// A store over a file, and a device whose slots are copies in memory.
struct Rig {
    store: ExpertStore,
    contents: Bytes,
    file: tempfile::NamedTempFile,
    device: Device,
}

#[derive(Clone, Default)]
struct Device {
    slots: Arc<Mutex<HashMap<usize, Vec<u8>>>>,
    is_broken: Arc<AtomicBool>,
}

fn joined(expert: &Mlp) -> Vec<u8> {
    expert.matrices().map(HostTensor::bytes).concat()
}

impl SlotLoader for Device {
    fn load(&mut self, _: usize, slot: usize, expert: &Mlp) -> Result<()> {
        self.slots.lock().unwrap().remove(&slot);
        std::thread::yield_now();
        if self.is_broken.load(Relaxed) {
            return Err(Error::Device("the upload failed".into()));
        }
        self.slots.lock().unwrap().insert(slot, joined(expert));
        Ok(())
    }
}

impl Rig {
    fn new(policy: Policy, on_device: usize, in_ram: u64) -> Self {
        Self::on(false, policy, on_device, in_ram)
    }

    fn on(shares_ram: bool, policy: Policy, on_device: usize, in_ram: u64) -> Self {
        let mut contents = vec![0; HEADER + LAYERS * EXPERTS * 3 * MATRIX_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut contents);
        let (contents, file) = (Bytes::from(contents), tempfile::NamedTempFile::new().unwrap());
        fs::write(file.path(), &contents).unwrap();

        let matrix = |index: usize| contents.slice(HEADER + index * MATRIX_BYTES..HEADER + (index + 1) * MATRIX_BYTES);
        let matrix = |index| HostTensor::new(matrix(index), DType::F32, &[SIZE, SIZE]).unwrap();
        let (mut graph, gate) =
            (GraphBuilder::new(), HostTensor::from_f32(DType::F32, &[EXPERTS, SIZE], &[0.0; EXPERTS * SIZE]));
        let mut x = graph.embed(matrix(0)).unwrap();
        for layer in 0..LAYERS {
            let limit = Limit::Groups { count: 1, kept: 1 };
            let router = Router { bias: vec![0.0; EXPERTS], top_k: 1, limit, normalise: false, scale: 1.0 };
            let routing = graph.route(x, gate.as_ref().unwrap().clone(), router).unwrap();
            let expert =
                |index| Mlp { gate: matrix(3 * index), up: matrix(3 * index + 1), down: matrix(3 * index + 2) };
            x = graph
                .experts(x, routing, (layer * EXPERTS..(layer + 1) * EXPERTS).map(expert).collect(), None)
                .unwrap();
        }
        graph.tap("output", x).unwrap();
        let graph = graph.finish().unwrap();

        let layout = Layout::of(&graph, |expert| expert.bytes() as u64).unwrap();
        let slot_bytes = LAYERS as u64 * layout.layers[0].ram_bytes;
        let vram_budget = Some((on_device * LAYERS * 3 * MATRIX_BYTES) as u64);
        let ram_budget = Some(in_ram * slot_bytes + vram_budget.filter(|_| shares_ram).unwrap_or(0));
        let options = Options { policy: Some(policy), vram_budget, ram_budget, ..Options::default() };
        let device = Some(DeviceMemory { total: 1 << 30, free: 1 << 30, shares_ram });
        let plan =
            Plan::new(&Needs::new(layout.clone()), &Machine { ram_available: 1 << 30, device }, &options).unwrap();
        let (path, start) = (file.path(), contents.as_ptr().addr());
        let locate = |matrix: &HostTensor| Some((path, (matrix.bytes().as_ptr().addr() - start) as u64));
        let (store, device) = (ExpertStore::new(&graph, layout, plan, &options, &locate).unwrap(), Device::default());
        store.attach(Box::new(device.clone())).unwrap();
        Self { store, contents, file, device }
    }

    /// Runs a pass over random routing, and checks that every pair gets its own expert's bytes once.
    fn pass(&self, random: &mut fastrand::Rng) -> Result<()> {
        self.store.begin_pass(&[Phase::default()]);
        let outcome = (0..LAYERS).try_for_each(|layer| {
            let choices: Vec<_> =
                (0..24).map(|_| Choice { expert: random.u32(..16).max(random.u32(..16)), weight: 1.0 }).collect();
            self.layer(layer, &choices)
        });
        self.store.end_pass().and(outcome)
    }

    fn layer(&self, layer: usize, choices: &[Choice]) -> Result<()> {
        let truth = |expert: usize| {
            &self.contents[HEADER + (layer * EXPERTS + expert) * 3 * MATRIX_BYTES..][..3 * MATRIX_BYTES]
        };
        let check_slots = |table: &[Option<u32>]| {
            for (expert, slot) in table.iter().enumerate().filter_map(|(expert, slot)| Some((expert, (*slot)?))) {
                assert!(self.device.slots.lock().unwrap()[&(slot as usize)] == truth(expert));
            }
        };
        let split = self.store.split(LayerRouting { layer, choices, top_k: 1 })?;
        check_slots(&split.ready);
        let pairs = (0..).zip(choices).map(|(row, choice)| Pair { row, expert: choice.expert, output: row });
        let is_on_host =
            |pair: &Pair| split.ready[pair.expert as usize].or(split.arriving[pair.expert as usize]).is_none();
        let (pairs, mut served) = (Vec::from_iter(pairs.filter(is_on_host)), Vec::new());
        self.store.supply(layer, &pairs, &mut |experts, pairs| {
            for pair in pairs {
                std::thread::yield_now();
                assert!(joined(&experts[pair.expert as usize]) == truth(choices[pair.row as usize].expert as usize));
                served.push(pair.row);
            }
        })?;
        served.sort_unstable();
        assert_eq!(served, Vec::from_iter(pairs.iter().map(|pair| pair.row)));
        self.store.await_copies()?;
        check_slots(&split.ready);
        check_slots(&split.arriving);
        Ok(())
    }
}

#[test]
fn a_failed_upload_fails_its_pass_and_no_later_one() {
    let (rig, mut random) = (Rig::new(Policy::Tide, 4, 16), fastrand::Rng::with_seed(1));
    rig.device.is_broken.store(true, Relaxed);
    assert_eq!(rig.pass(&mut random), Err(Error::Device("the upload failed".into())));
    rig.device.is_broken.store(false, Relaxed);
    rig.pass(&mut random).unwrap();
    assert_eq!(rig.store.residency().gpu.concat().into_iter().filter(|&is| is).count(), 4 * LAYERS);
}

#[test]
fn a_failed_read_fails_its_pass_and_no_later_one() {
    let (rig, mut random) = (Rig::new(Policy::Static, 0, 1), fastrand::Rng::with_seed(1));
    rig.pass(&mut random).unwrap();
    fs::write(rig.file.path(), "").unwrap();
    assert!(matches!(rig.pass(&mut random), Err(Error::File(reason)) if reason.contains("truncated")));
    fs::write(rig.file.path(), &rig.contents).unwrap();
    (0..3).for_each(|_| rig.pass(&mut random).unwrap());
}

#[test]
fn experts_that_fit_are_read_once() {
    let rig = Rig::new(Policy::Static, 0, 4);
    let choices = [1, 5, 9, 9].map(|expert| Choice { expert, weight: 1.0 });
    for _ in 0..3 {
        (0..LAYERS).for_each(|layer| rig.layer(layer, &choices).unwrap());
        rig.store.end_pass().unwrap();
    }
    let stats = rig.store.stats();
    assert_eq!((stats.ram_misses, stats.cpu_calls, stats.file_bytes_read), (9, 27, 27 * MATRIX_BYTES as u64));
}

#[test]
fn an_expert_that_comes_and_goes_on_the_device_is_read_once() {
    let rig = Rig::new(Policy::Tide, 1, 4);
    for expert in [5, 9, 5, 9, 5] {
        rig.store.begin_pass(&[Phase::default()]);
        (0..LAYERS).for_each(|layer| rig.layer(layer, &[Choice { expert, weight: 1.0 }]).unwrap());
        rig.store.end_pass().unwrap();
    }
    let stats = rig.store.stats();
    assert_eq!((stats.promotions, stats.file_bytes_read), (15, 18 * MATRIX_BYTES as u64));
}

#[test]
fn memory_that_the_device_shares_holds_no_expert_twice() {
    let (rig, mut random) = (Rig::on(true, Policy::Tide, 4, 8), fastrand::Rng::with_seed(1));
    for _ in 0..4 {
        rig.pass(&mut random).unwrap();
        let residency = rig.store.residency();
        let (gpu, ram) = (residency.gpu.concat(), residency.ram.concat());
        assert!(gpu.contains(&true) && ram.contains(&true));
        assert!(!gpu.iter().zip(ram).any(|(&on_gpu, in_ram)| on_gpu && in_ram));
    }
}

#[test]
fn a_failed_read_for_the_device_fails_its_pass_and_no_later_one() {
    let (rig, mut random) = (Rig::new(Policy::Tide, 15, 1), fastrand::Rng::with_seed(1));
    fs::write(rig.file.path(), "").unwrap();
    assert!(matches!(rig.pass(&mut random), Err(Error::File(reason)) if reason.contains("truncated")));
    fs::write(rig.file.path(), &rig.contents).unwrap();
    (0..3).for_each(|_| rig.pass(&mut random).unwrap());
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn every_expert_that_is_read_has_its_own_bytes(
        policy in proptest::sample::select(&Policy::ALL[..]),
        on_device in 0..6_usize,
        in_ram in proptest::sample::select(&[1_u64, 2, 5, 16][..]),
        shares_ram: bool,
        seed: u64,
    ) {
        let (rig, mut random) = (Rig::on(shares_ram, policy, on_device, in_ram), fastrand::Rng::with_seed(seed));
        for _ in 0..8 {
            rig.pass(&mut random).unwrap();
            let residency = rig.store.residency();
            let count = |masks: &[Vec<bool>]| masks.concat().into_iter().filter(|&is| is).count();
            prop_assert!(count(&residency.gpu) <= LAYERS * on_device && count(&residency.ram) <= LAYERS * in_ram as usize);
        }
        let stats = rig.store.stats();
        prop_assert_eq!(stats.cpu_tokens + stats.gpu_tokens, 8 * 24 * LAYERS as u64);
    }
}
