//! What the playground is served.

use neap::{Builder, Limits};
use serde_json::{Value, json};

use crate::harness::*;

const STORY: &str = "Tell a story about Mia the otter.";

fn steps(server: &Running, content: &str, mut fields: Value) -> Vec<Value> {
    (fields["stream"], fields["trace"]) = (true.into(), true.into());
    let chunks = server.post(CHAT, &asking(content, fields)).chunks();
    chunks.iter().filter_map(|chunk| chunk.get("step").cloned()).collect()
}

fn slots(step: &Value) -> impl Iterator<Item = &Value> {
    step["slots"].as_array().unwrap().iter()
}

#[test]
fn the_page_may_load_nothing_from_elsewhere() {
    let server = toy_with(|config| config.api_key = Some("key".into()));
    for (path, kind) in [("/", "text/html"), ("/app.js", "text/javascript"), ("/style.css", "text/css")] {
        let response = server.get(path, &[]);
        assert!(response.status == 200 && response.head.contains(&format!("content-type: {kind}")));
        assert!(response.head.contains("content-security-policy: default-src 'none'; script-src 'self';"));
    }
}

#[test]
fn finished_drafts_spell_the_answer() {
    let server = toy();
    for prompt in [STORY, "Say hello in Japanese."] {
        let steps = steps(&server, prompt, json!({}));
        let last_drafts = steps.iter().filter(|step| step["block_done"] == true).flat_map(slots);
        let written = last_drafts.filter(|slot| slot["state"] != "prompt").take_while(|slot| slot["end"] != true);
        let text: String = written.map(|slot| slot["text"].as_str().unwrap()).collect();
        assert_eq!(text, server.post(CHAT, &asking(prompt, json!({}))).content());
        for (index, step) in steps.iter().enumerate() {
            assert_eq!(step["index"], index);
            assert_eq!(step["filled"], slots(step).filter(|slot| slot["fresh"] == true).count());
            assert!(slots(step).filter(|slot| slot["state"] == "mask").all(|slot| slot["guess"].is_string()));
            let used = step["experts"][0]["used"].as_array().unwrap();
            assert_eq!(used.iter().map(|pair| pair[1].as_u64().unwrap()).sum::<u64>(), 32 * 4);
        }
    }
    assert!(!server.post(CHAT, &asking(STORY, json!({"stream": true}))).body.contains("slots"));
}

#[test]
fn an_edit_shows_what_it_replaced() {
    let fields = json!({"decoder": "2.1", "threshold": 0, "editing_threshold": 0, "temperature": 1.5, "seed": 1});
    let (steps, mut edits) = (steps(&toy(), STORY, fields), 0);
    for pair in steps.windows(2) {
        for (before, slot) in slots(&pair[0]).zip(slots(&pair[1])).filter(|(_, slot)| slot["state"] == "edited") {
            assert!(slot["was"] == before["text"] || slot["was"] == "\u{fffd}", "{before} became {slot}");
            edits += 1;
        }
    }
    assert!(edits > 0 && edits == steps.iter().map(|step| step["edited"].as_u64().unwrap()).sum::<u64>());
}

#[test]
fn sending_the_listed_defaults_changes_nothing() {
    let server = toy();
    let info = server.get("/info", &[]).json();
    assert_eq!((&info["decoder"], &info["experts"]["layers"][0]["layer"]), (&json!("2.0"), &json!(1)));
    let drafts = |fields| steps(&server, STORY, fields).iter().map(|step| step["slots"].clone()).collect::<Vec<_>>();
    for decoder in ["2.0", "2.1", "2.2"] {
        let mut fields = info["defaults"][decoder].clone();
        fields["decoder"] = decoder.into();
        assert_eq!(drafts(fields), drafts(json!({"decoder": decoder})));
    }
}

#[test]
fn experts_past_a_ram_budget_show_on_disk() {
    let builder = || Builder::from_path(toy_path()).device(neap::Device::Cpu).context(128);
    let whole = builder().plan().unwrap();
    let experts = whole.expert_param_bytes * 96;
    let budget = (1..).map(|step| step * experts / 8).find(|&budget| builder().ram_budget(budget).plan().is_ok());
    let limits = Limits { cache_tokens: 128, ..Limits::default() };
    let server = serve(builder().ram_budget(budget.unwrap()), limits, 0, |_| {});
    let steps = steps(&server, "Sort 42 7 19.", json!({}));
    let tiers: String = (0..3).map(|layer| steps[0]["experts"][layer]["tiers"].as_str().unwrap()).collect();
    assert!(tiers.len() == 96 && tiers.contains('r') && tiers.contains('d'), "{tiers}");
}
