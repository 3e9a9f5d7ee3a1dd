//! What a request may say. `tests/server` at the workspace's root checks the replies with OpenAI's client.

use std::thread;

use neap::{Builder, Limits};
use serde_json::json;

use crate::harness::*;

#[test]
fn a_field_that_is_wrong_or_unsupported_is_a_400_that_names_it() {
    let server = toy();
    let tool = json!({"type": "function", "function": {"name": "f"}});
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    for (param, fields) in [
        ("response_format", json!({"response_format": {"type": "json_schema"}, "stream": true})),
        ("frequency_penalty", json!({"frequency_penalty": 0.5})),
        ("logit_bias", json!({"logit_bias": {"5": 100}})),
        ("tool_choice", json!({"tools": [tool], "tool_choice": "required"})),
        ("tools[0]", json!({"tools": [{"type": "custom"}]})),
        ("thresold", json!({"thresold": 0.5})),
        ("threshold", json!({"threshold": 2})),
        ("editing_threshold", json!({"editing_threshold": 0.5})),
        ("temperature", json!({"temperature": "hot"})),
        ("temperature", json!({"temperature": 1e300})),
        ("decoder", json!({"decoder": "3.0"})),
        ("block_length", json!({"block_length": 4000})),
        ("block_length", json!({"block_length": 0})),
        ("max_tokens", json!({"max_tokens": 0})),
        ("max_completion_tokens", json!({"max_completion_tokens": -1})),
        ("n", json!({"n": 0})),
        ("n", json!({"n": u64::MAX})),
        ("stop", json!({"stop": [""]})),
        ("top_logprobs", json!({"top_logprobs": 2})),
        ("trace", json!({"trace": true})),
        ("messages", json!({"messages": []})),
        ("messages[0].role", json!({"messages": [{"role": "robot", "content": "Hi"}]})),
        ("messages[0].function_call", json!({"messages": [{"role": "assistant", "function_call": {"name": "f"}}]})),
        ("stream_options", json!({"stream": true, "stream_options": {"include_usage": "yes"}})),
        ("messages[0].content[0]", json!({"messages": image})),
    ] {
        let response = server.post(CHAT, &asking("Hi", fields));
        let error = &response.json()["error"];
        assert_eq!((response.status, &error["param"]), (400, &json!(param)), "{error}");
        assert!(error["message"].as_str().unwrap().contains(param) && error["type"] == "invalid_request_error");
    }
    let response = server.post(CHAT, &asking("Hi", json!({"tools": [tool]})));
    assert!(response.status == 400 && response.body.contains("tools are not supported"), "{response:?}");
    for prompt in [json!([]), json!(""), json!([5, "a"]), json!([[5], []]), json!([-1]), json!([768])] {
        assert_eq!(server.post(TEXT, &json!({"prompt": prompt})).status, 400, "{prompt}");
    }
    assert_eq!(server.scheduler.load().passes, 0);
}

#[test]
fn fields_that_change_nothing_are_accepted() {
    let fields = json!({
        "model": "anything", "user": "ann", "presence_penalty": 0.0, "logit_bias": {}, "stop": null, "seed": -1,
        "response_format": {"type": "text"}, "tools": [], "tool_choice": "none", "decoder": 2.1, "audio": null,
    });
    assert_eq!(toy().post(CHAT, &asking("Sort 42 7 19.", fields)).content(), "7 19 42");
}

#[test]
fn a_prompt_past_the_context_is_a_400_with_both_lengths() {
    let server = toy();
    for (body, words) in [
        (json!({"prompt": vec![5; 4500], "stream": true}), ["4500", "4096"]),
        (json!({"prompt": vec![5; 4000], "max_tokens": 200}), ["4000 tokens and a max_tokens of 200", "4096"]),
    ] {
        let response = server.post(TEXT, &body);
        assert_eq!((response.status, &response.json()["error"]["code"]), (400, &json!("context_length_exceeded")));
        assert!(words.iter().all(|word| response.body.contains(word)), "{}", response.body);
    }
}

#[test]
fn fifty_requests_from_four_clients_equal_the_library_s() {
    let server = toy();
    let prompt = |index: usize| format!("Count from {} to {}.", index + 1, 2 * index + 3);
    let alone = |index| server.scheduler.model().generate(prompt(index)).unwrap().text;
    let expected: Vec<_> = (0..50).map(alone).collect();
    thread::scope(|scope| {
        for client in 0..4 {
            let (server, expected) = (&server, &expected);
            scope.spawn(move || {
                for index in (client..50).step_by(4) {
                    let body = asking(&prompt(index), json!({"stream": client % 2 == 0}));
                    assert_eq!(server.post(CHAT, &body).content(), expected[index]);
                }
            });
        }
    });
}

#[test]
fn a_model_with_no_tokenizer_answers_ids_with_ids() {
    let files = ["config.json", "model.safetensors"].map(|name| (name, std::fs::read(toy_path().join(name)).unwrap()));
    let [(name, config), weights] = files;
    let mut config: serde_json::Value = serde_json::from_slice(&config).unwrap();
    (config["mask_token_id"], config["eos_token_id"]) = (745.into(), 744.into());
    let server =
        serve(Builder::from_files([(name, config.to_string().into_bytes()), weights]), Limits::default(), 0, |_| {});
    let reply = server.post(TEXT, &json!({"prompt": [5, 6], "max_tokens": 3, "ignore_eos": true})).json();
    assert_eq!(reply["choices"][0]["token_ids"].as_array().unwrap().len(), 3);
    let refusal = server.post(CHAT, &asking("Hi", json!({})));
    assert!(refusal.status == 400 && refusal.body.contains("no tokenizer"), "{refusal:?}");
}

#[test]
fn metrics_count_requests_tokens_and_experts() {
    let server = toy();
    server.assert_answers();
    assert_eq!((server.get("/nothing", &[]).status, server.get(CHAT, &[]).status), (404, 405));
    let page = server.get("/metrics", &[]).body;
    for line in [
        "neap_requests_running 0",
        "neap_generated_tokens_total 3",
        "neap_http_responses_total{status=\"404\"} 1",
        "neap_answer_seconds_count 1",
        "neap_experts{tier=\"ram\"} 96",
        "neap_offload_promotions_total 0",
        "# TYPE neap_offload_cpu_compute_seconds_total counter",
    ] {
        assert!(page.lines().any(|own| own == line), "{line} is not in:\n{page}");
    }
    let pairs = server.scheduler.model().offload_stats().cpu_tokens;
    assert!(pairs > 0 && page.contains(&format!("\nneap_offload_cpu_tokens_total {pairs}\n")));
}
