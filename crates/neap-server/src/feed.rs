//! What the playground draws: the model's layout, and the inside of each step.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use neap::{Change, DEFAULT_BLOCK_LENGTH, Job, Model, Slot, Trace, Update};
use serde_json::{Value, json};

use crate::routes::App;

pub(crate) async fn info(State(app): State<Arc<App>>) -> Json<Value> {
    let model = app.scheduler.model();
    let experts = model.config().moe.map(|moe| {
        let layers = routed_layers(model).map(|(layer, tiers)| json!({"layer": layer, "tiers": tiers}));
        json!({"per_layer": moe.experts, "per_token": moe.top_k, "layers": Vec::from_iter(layers)})
    });
    let block = DEFAULT_BLOCK_LENGTH;
    Json(json!({
        "model": app.config.name,
        "device": model.device_description(),
        "context": model.context(),
        "layers": model.layers(),
        "decoder": model.decoder().to_string(),
        "defaults": {
            "2.0": {"block_length": block, "temperature": 0, "threshold": 0.95, "steps": 32},
            "2.1": {
                "block_length": block, "temperature": 0, "threshold": 0.95, "editing_threshold": 0.9,
                "max_post_steps": 16, "num_to_transfer": 1,
            },
            "2.2": {
                "block_length": block, "temperature": 0, "threshold": 0.5, "editing_threshold": 0, "steps": 32,
                "max_post_steps": 16,
            },
        },
        "experts": experts,
    }))
}

/// Each routed layer's index, and a letter for the tier of each of its experts.
pub(crate) fn routed_layers(model: &Model) -> impl Iterator<Item = (usize, String)> {
    let (residency, first) = (model.residency(), model.config().moe.map_or(0, |moe| moe.dense_layers));
    let letter = |place| match place {
        (true, _) => 'g',
        (false, true) => 'r',
        (false, false) => 'd',
    };
    let layers = residency.gpu.into_iter().zip(residency.ram);
    (first..).zip(layers.map(move |(gpu, ram)| gpu.into_iter().zip(ram).map(letter).collect()))
}

/// `carried` holds the start of a character that the last finished block ended inside.
pub(crate) fn step(model: &Model, job: &Job, update: &Update, trace: &Trace, carried: &mut Vec<u8>) -> Value {
    let draft = &update.draft;
    let experts = routed_layers(model).zip(&trace.experts).map(|((layer, tiers), used)| {
        let used: Vec<_> = used.iter().map(|used| [used.expert, used.tokens]).collect();
        json!({"layer": layer, "used": used, "tiers": tiers})
    });
    json!({
        "index": job.stats().steps - 1,
        "block": draft.block,
        "block_step": draft.step,
        "start": draft.start,
        "block_done": draft.block_done,
        "filled": draft.filled,
        "edited": draft.edited,
        "elapsed_ms": update.stats.elapsed.as_secs_f64() * 1e3,
        "batch_rows": update.stats.batch_rows,
        "slots": slots(model, job, update, trace, carried),
        "experts": Vec::from_iter(experts),
    })
}

fn slots(model: &Model, job: &Job, update: &Update, trace: &Trace, carried: &mut Vec<u8>) -> Vec<Value> {
    let alone = |token| String::from_utf8_lossy(&spell(model, token)).into_owned();
    let mut partial = carried.clone();
    let describe = |((slot, change), candidate): ((&Slot, &Option<Change>), &Option<neap::Candidate>)| {
        let Some(token) = slot.token() else {
            partial.clear();
            return match candidate.filter(|_| *slot == Slot::Mask { original: true }) {
                Some(guess) => {
                    json!({"state": "mask", "text": "", "guess": alone(guess.token), "confidence": guess.confidence})
                }
                None => json!({"state": "mask", "text": ""}),
            };
        };
        partial.extend(spell(model, token));
        let mut fields = json!({"state": "prompt", "text": take_characters(&mut partial)});
        if let Slot::Token(written) = slot {
            fields["state"] = "filled".into();
            fields["confidence"] = written.confidence.into();
        }
        if let Some(Change::Edited { was }) = change {
            fields["state"] = "edited".into();
            fields["was"] = alone(*was).into();
        }
        let is_special = model.tokenizer().is_some_and(|tokenizer| tokenizer.visible_bytes(token).is_empty());
        let is_end = matches!(slot, Slot::Token(_)) && job.end_ids().contains(&token);
        for (flag, is_set) in [("fresh", change.is_some()), ("special", is_special), ("end", is_end)] {
            if is_set {
                fields[flag] = true.into();
            }
        }
        fields
    };
    let slots = update.draft.slots.iter().zip(&trace.changes).zip(&update.draft.candidates).map(describe).collect();
    if update.draft.block_done {
        *carried = partial;
    }
    slots
}

/// A token's bytes, or its id in brackets if the model has no tokenizer.
pub(crate) fn spell(model: &Model, token: u32) -> Vec<u8> {
    model.tokenizer().map_or_else(|| format!("[{token}]").into(), |tokenizer| tokenizer.token_bytes(token).into())
}

/// Takes the whole characters. A draft has gaps, so bytes that belong to none are dropped, but for those at the end.
fn take_characters(bytes: &mut Vec<u8>) -> String {
    let text = bytes.utf8_chunks().map(|chunk| chunk.valid()).collect();
    *bytes = bytes.utf8_chunks().last().map_or(Vec::new(), |chunk| chunk.invalid().to_vec());
    text
}
