//! Placement changes no result, and its counters add up.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use neap::offload::{Counters, Policy};
use neap::{Builder, Device, LogitsRequest, Model, Precision, Request};
use safetensors::SafeTensors;
use xtask::parity::{Amount, Placement, Setup, check, fixtures};

const QUARTER: Option<Amount> = Some(Amount::Percent(25));
const STORY: &str = "Tell a story about Mia the otter.";
/// The toy's routed layers, and the experts that a token takes in each.
const LAYERS: usize = 3;
const TOP_K: usize = 4;

fn toy() -> PathBuf {
    xtask::root().join("crates/neap-cli/toy")
}

fn has_gpu() -> bool {
    crate::gpu::adapter().is_some()
}

fn load(path: &Path, device: Device, placement: Placement) -> Model {
    placement.apply(|| Builder::from_path(path).device(device).threads(2)).unwrap().load().unwrap()
}

fn on_gpu(experts: usize, policy: Policy) -> Placement {
    Placement { gpu_experts: Some(Amount::Experts(experts)), policy: Some(policy), ram_experts: None }
}

fn in_ram(experts: usize) -> Placement {
    Placement { ram_experts: Some(Amount::Experts(experts)), ..Placement::default() }
}

fn logits(model: &Model) -> neap::Result<Vec<f32>> {
    Ok(model.logits(&[LogitsRequest::new(Vec::from_iter(0..40))])?.remove(0).values)
}

fn residents(model: &Model) -> i64 {
    model.residency().gpu.iter().flatten().filter(|&&is_resident| is_resident).count() as i64
}

#[test]
fn parity_holds_with_ram_for_a_quarter_of_the_experts() {
    let placement = Placement { ram_experts: QUARTER, ..Placement::default() };
    assert_eq!(load(&toy(), Device::Cpu, placement).plan().ram_experts_per_layer, Some(8));
    let groups = check(&fixtures(), Setup { precision: Precision::Exact, device: Device::Cpu, placement }).unwrap();
    assert_eq!(Vec::from_iter(groups.into_iter().flat_map(|group| group.failures)), [""; 0]);
}

/// A folder with a few of the parity cases: the logits of two models, and the toy's first decoding.
fn few_cases() -> tempfile::TempDir {
    let (folder, all) = (tempfile::tempdir().unwrap(), fixtures());
    for name in ["models/mixed.gguf", "logits/mixed-block32.safetensors", "logits/toy-block32.safetensors"] {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::copy(all.join(name), folder.path().join(name)).unwrap();
    }
    let decodings = fs::read_to_string(all.join("decoding.jsonl")).unwrap();
    let is_toy = |line: &&str| serde_json::from_str::<serde_json::Value>(line).unwrap()["model"] == "toy";
    fs::write(folder.path().join("decoding.jsonl"), decodings.lines().find(is_toy).unwrap()).unwrap();
    folder
}

#[test]
fn parity_holds_on_a_gpu_with_any_number_of_residents_under_every_policy() {
    if !has_gpu() {
        return;
    }
    let some = [Amount::Experts(1), Amount::Experts(2), Amount::Percent(25)]
        .into_iter()
        .flat_map(|amount| Policy::ALL.map(|policy| Placement { gpu_experts: Some(amount), ..on_gpu(0, policy) }));
    // With no slot, or with one for every expert, a policy has nothing to decide.
    let ends = [0, usize::MAX].map(|experts| on_gpu(experts, Policy::Tide));
    let three_tiers = Placement { ram_experts: QUARTER, ..on_gpu(2, Policy::Adaptive) };
    let folder = few_cases();
    for placement in some.chain(ends).chain([three_tiers]) {
        let setup = Setup { precision: Precision::Exact, device: Device::Gpu, placement };
        let groups = check(folder.path(), setup).unwrap();
        assert_eq!(groups.len(), 3);
        assert_eq!(Vec::from_iter(groups.into_iter().flat_map(|group| group.failures)), [""; 0], "{placement:?}");
    }
}

#[test]
fn a_gpu_keeps_within_its_budget_with_a_full_context() {
    if !has_gpu() {
        return;
    }
    let builder = || Builder::from_path(toy()).device(Device::Gpu).context(576).prefill_chunk(128);
    let whole = builder().plan().unwrap().gpu.unwrap();
    let budget = whole.total() - whole.experts / 2;
    let model = builder().vram_budget(budget).load().unwrap();
    let at_rest = model.memory().scratch;
    model.generate(Request::new(Vec::from_iter(0..544_u32)).gen_length(32)).unwrap();
    let (planned, used) = (model.plan().gpu.unwrap(), model.memory());
    assert!(model.plan().is_split() && planned.total() <= budget);
    assert!(used.cache as u64 <= planned.cache, "{used:?} of {planned:?}");
    // The fixed overhead would hide a wrong estimate of what a row takes.
    const OVERHEAD: usize = 64 << 20;
    assert!(at_rest <= OVERHEAD && (used.scratch - at_rest + OVERHEAD) as u64 <= planned.working, "{used:?}");
}

#[test]
fn two_ram_slots_give_the_same_bits_as_a_mapped_model() {
    for path in [toy(), fixtures().join("models/mixed.gguf"), fixtures().join("models/odd")] {
        let (mapped, tiered) = (load(&path, Device::Cpu, Placement::default()), load(&path, Device::Cpu, in_ram(2)));
        assert_eq!(logits(&tiered).unwrap(), logits(&mapped).unwrap());
        let (stats, whole) = (tiered.offload_stats(), mapped.offload_stats());
        assert_eq!((stats.cpu_tokens, stats.cpu_calls, stats.gpu_tokens), (whole.cpu_tokens, whole.cpu_calls, 0));
        assert!(stats.file_bytes_read > 0 && whole.file_bytes_read == 0);
        let held = tiered.residency().ram.iter().flatten().filter(|&&is_held| is_held).count();
        assert!((1..=2 * tiered.plan().num_sparse_moe_layers).contains(&held));
    }
}

#[test]
fn a_failed_read_fails_its_request_and_the_model_goes_on() {
    // The experts get a shard of their own, so that cutting it short spares the mapped weights.
    let (folder, bytes) = (tempfile::tempdir().unwrap(), fs::read(toy().join("model.safetensors")).unwrap());
    fs::copy(toy().join("config.json"), folder.path().join("config.json")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let (experts, dense): (BTreeMap<_, _>, _) = tensors.into_iter().partition(|(name, _)| name.contains(".experts."));
    let (shard, contents) = (folder.path().join("experts.safetensors"), safetensors::serialize(experts, None).unwrap());
    fs::write(folder.path().join("dense.safetensors"), safetensors::serialize(dense, None).unwrap()).unwrap();
    fs::write(&shard, &contents).unwrap();

    // Under TIDE, the same routing twice has the same experts on the GPU, and so the same bits.
    let split = Placement { ram_experts: in_ram(2).ram_experts, ..on_gpu(2, Policy::Tide) };
    for (device, placement) in [(Device::Cpu, in_ram(2))].into_iter().chain(has_gpu().then_some((Device::Gpu, split))) {
        let model = load(folder.path(), device, placement);
        let expected = logits(&model).unwrap();
        fs::write(&shard, "").unwrap();
        let error = logits(&model).unwrap_err().to_string();
        assert!(error.contains("experts.safetensors") && error.contains("truncated"), "{error}");
        fs::write(&shard, &contents).unwrap();
        assert_eq!(logits(&model).unwrap(), expected);
    }
}

#[test]
fn the_counters_add_up_under_every_policy() {
    if !has_gpu() {
        return;
    }
    let request = || Request::new(STORY).gen_length(32);
    let expected = load(&toy(), Device::Cpu, Placement::default()).generate(request()).unwrap();
    let tiered = Placement { ram_experts: QUARTER, ..on_gpu(2, Policy::Tide) };
    for placement in Policy::ALL.map(|policy| on_gpu(2, policy)).into_iter().chain([on_gpu(32, Policy::Tide), tiered]) {
        let model = load(&toy(), Device::Gpu, placement);
        let (before, mut stream, mut sum) = (residents(&model), model.stream(request()).unwrap(), Counters::default());
        while let Some(update) = stream.step().unwrap() {
            let (stats, offload) = (update.stats, update.stats.offload);
            // The last layer runs only the scored rows.
            let pairs = TOP_K * ((LAYERS - 1) * stats.rows + stats.scored_rows);
            assert_eq!(offload.cpu_tokens + offload.gpu_tokens, pairs as u64, "{placement:?}");
            assert_eq!(offload.token_bytes_to_gpu, offload.cpu_tokens * 4 * model.config().hidden_size as u64);
            assert!(offload.token_bytes_to_cpu <= offload.token_bytes_to_gpu);
            sum.merge(&offload);
            assert_eq!(sum.promotions as i64 - sum.demotions as i64, residents(&model) - before, "{placement:?}");
            assert!(residents(&model) <= before);
        }
        assert_eq!(stream.tokens(), expected.tokens, "{placement:?}");
        assert_eq!(model.experts().reset_stats(), sum);
        assert_eq!(model.offload_stats(), Counters::default());
        assert!(!sum.gpu_compute_time.is_zero());
        let is_split = model.plan().is_split();
        let host_times = [sum.cpu_compute_time, sum.cpu_tokens_move_time, sum.gpu_tokens_move_time];
        assert_eq!(host_times.map(|time| !time.is_zero()), [is_split; 3]);
        if placement.policy != Some(Policy::Adaptive) {
            let moves = is_split && placement.policy == Some(Policy::Tide);
            assert_eq!((sum.promotions > 0, !sum.experts_move_time.is_zero()), (moves, moves));
        }
    }
}

#[test]
fn a_caller_forces_and_suppresses_refreshes_and_can_go_without_times() {
    if !has_gpu() {
        return;
    }
    let builder = Builder::from_path(toy()).device(Device::Gpu).max_gpu_experts_per_layer(2).offload_times(false);
    let model = builder.policy(Policy::Tide).jump_steps(1000).load().unwrap();
    let mut stream = model.stream(Request::new(STORY).block_length(8).threshold(1.0).steps(8)).unwrap();
    let mut update = stream.step_with_refresh(false).unwrap().unwrap();
    // The first block would refresh on every step, and a later one on its first.
    while (update.draft.block, update.draft.step) != (1, 0) {
        update = stream.step_with_refresh(false).unwrap().unwrap();
    }
    stream.step().unwrap();
    assert_eq!(model.offload_stats().promotions, 0);
    let forced = stream.step_with_refresh(true).unwrap().unwrap().stats.offload;
    assert!(forced.promotions > 0);
    assert!((forced.gpu_compute_time + forced.cpu_compute_time + forced.experts_move_time).is_zero());
}

/// Huge pages would bring in the experts around the dense weights, beyond a budget.
#[test]
#[cfg(target_os = "linux")]
fn only_a_model_that_is_wholly_mapped_asks_for_huge_pages() {
    let Some(_) = neap_conformance::or_skip(fs::metadata("/sys/kernel/mm/transparent_hugepage")) else { return };
    for (placement, is_huge) in [(Placement::default(), true), (in_ram(8), false)] {
        let folder = tempfile::tempdir().unwrap();
        for name in ["config.json", "model.safetensors"] {
            fs::copy(toy().join(name), folder.path().join(name)).unwrap();
        }
        let _model = load(folder.path(), Device::Cpu, placement);
        let (maps, weights) =
            (fs::read_to_string("/proc/self/smaps").unwrap(), folder.path().join("model.safetensors"));
        let mapping = maps.split_once(weights.to_str().unwrap()).unwrap().1;
        let flags = mapping.lines().find(|line| line.starts_with("VmFlags")).unwrap();
        assert_eq!(flags.contains(" hg"), is_huge, "{flags}");
    }
}
