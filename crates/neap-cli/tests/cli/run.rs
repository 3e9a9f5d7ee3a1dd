use serde_json::Value;

use crate::{STORY, TOY, edited_toy, fixture, json, neap, refused, stdout, succeeded, text, with_input};

#[test]
fn the_toy_answers_and_says_that_it_is_a_toy() {
    let output = neap(&["run", "Count from 5 to 20."]).output().unwrap();
    let notice = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(succeeded(output), "5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20\n");
    assert!(notice.contains("toy") && notice.contains("--model"), "{notice}");

    let output = neap(&["run", "--model", TOY, "--device", "cpu", "Say hello in Chinese."]).output().unwrap();
    assert!(output.stderr.is_empty());
    assert_eq!(succeeded(output), "你好，世界！今天天气很好。\n");
}

#[test]
fn a_prompt_on_standard_input_may_have_a_byte_order_mark_and_crlf() {
    let answer = |args: &[&str], input: &str| -> Value {
        let args = [&["run", "--json", "--raw", "--gen-length", "8"], args].concat();
        serde_json::from_str(&succeeded(with_input(&args, input.as_bytes()))).unwrap()
    };
    let typed = answer(&["Sort 42\n7 19."], "");
    for piped in [answer(&[], "\u{feff}Sort 42\r\n7 19.\r\n"), answer(&["-"], "Sort 42\n7 19.\n")] {
        assert_eq!((&piped["prompt_tokens"], &piped["tokens"]), (&typed["prompt_tokens"], &typed["tokens"]));
    }
    assert!(String::from_utf8_lossy(&with_input(&["run"], b"caf\xe9").stderr).contains("not UTF-8"));
}

#[test]
fn json_describes_the_answer() {
    let answer = json(&["run", "Sort 42 7 19."]);
    assert_eq!((&answer["text"], &answer["finish_reason"]), (&"7 19 42".into(), &"stop".into()));
    assert_eq!(answer["tokens"].as_array().unwrap().len(), 3);
    assert!(answer["steps"].as_u64().unwrap() >= 1);
    assert!(["load_ms", "prefill_ms", "decode_ms", "total_ms"].iter().all(|key| answer["timings"][key].is_number()));

    let with_system = json(&["run", "--system", "You are a helpful assistant.", "Sort 42 7 19."]);
    assert!(with_system["prompt_tokens"].as_u64() > answer["prompt_tokens"].as_u64());
}

#[test]
fn an_answer_ends_at_a_stop_string_or_its_length() {
    assert_eq!(stdout(&["run", "Count from 5 to 20.", "--stop", "---", "--stop", " 9 1"]), "5 6 7 8\n");
    let cut = json(&["run", STORY, "--gen-length", "5"]);
    assert_eq!((cut["tokens"].as_array().unwrap().len(), &cut["finish_reason"]), (5, &"length".into()));
}

#[test]
fn a_reported_seed_repeats_a_sampled_answer() {
    let odd = fixture("mixed.gguf");
    let sample = |more: &[&str]| {
        let args =
            ["run", "-m", &odd, "--prompt-ids", "1,2", "--gen-length", "24", "--steps", "2", "--temperature", "2"];
        json(&[&args, more].concat())
    };
    let first = sample(&[]);
    assert_eq!(sample(&["--seed", &first["seed"].to_string()])["tokens"], first["tokens"]);
    assert_ne!(sample(&["--seed", "1"])["tokens"], sample(&["--seed", "2"])["tokens"]);
    assert_eq!(
        sample(&["--seed", "1", "--top-k", "1"])["tokens"],
        sample(&["--seed", "2", "--top-p", "1e-6"])["tokens"]
    );
}

/// Between them, these cases need every decoding flag to reach the decoder.
#[test]
fn flags_reproduce_recorded_cases_on_models_with_no_tokenizer() {
    let list = |ids: &Value| ids.to_string().trim_matches(['[', ']']).to_owned();
    let mut checked = 0;
    for line in std::fs::read_to_string(fixture("../decoding.jsonl")).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        if case["model"] != "mixed.gguf" {
            continue;
        }
        let (model, prompt) = (fixture("mixed.gguf"), list(&case["prompt"]));
        let mut command = neap(&["run", "--model", &model, "--prompt-ids", &prompt, "--precision", "f32"]);
        command.args(["--device", "cpu", "--threads", "1", "--decoder", case["decoder"].as_str().unwrap()]);
        for (name, value) in case["options"].as_object().unwrap() {
            command.arg(format!("--{}={value}", name.replace('_', "-")));
        }
        assert_eq!(succeeded(command.output().unwrap()), list(&case["output"]) + "\n");
        checked += 1;
    }
    assert!(checked > 0);
}

#[test]
fn presets_and_fewer_layers_take_effect() {
    let story = |more: &[&str]| {
        let answer = json(&[&["run", STORY, "--decoder", "2.1", "--gen-length", "20"], more].concat());
        (answer["tokens"].clone(), answer["steps"].clone())
    };
    assert_eq!(story(&["--preset", "speed"]), story(&["--threshold", "0.5", "--editing-threshold", "0"]));
    assert_ne!(story(&["--max-layers", "1"]), story(&[]));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for args in [&["run", "--model", TOY, "--device", "cpu", STORY][..], &["inspect", TOY]] {
        let output = neap(args).stdout(writer.try_clone().unwrap()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    refused(&["run"], "the prompt is empty");
    refused(&["run", "hi", "--model", "no/such/model"], "no/such/model");
    refused(&["run", "hi", "--temperature", "-1"], "temperature is -1");
    refused(&["run", "hi", "--threshold", "1.5"], "threshold is 1.5");
    refused(&["run", "hi", "--preset", "speed"], "2.1");
    refused(&["run", "hi", "--decoder", "3"], "2.0, 2.1 or 2.2");
    refused(&["run", "hi", "--threads", "0"], "threads");
    refused(&["run", "hi", "--device", "abacus"], "abacus");
    refused(&["run", STORY, "--context", "8"], "context of 8");
    refused(&["run", "hi", "--prompt-ids", "1"], "cannot be used with");
    refused(&["run", "--prompt-ids", "1,9999"], "9999");
    refused(&["run", "hi", "--model", &fixture("odd")], "no tokenizer");
    refused(&["run", "--prompt-ids", "1", "--model", &fixture("block-routed"), "--block-length", "5"], "multiple");
}

#[test]
fn an_error_cannot_carry_a_files_control_sequences() {
    let template = "{{ raise_exception('\u{1b}[2Jgone') }}";
    let toy = edited_toy("tokenizer_config.json", |config| config["chat_template"] = template.into());
    refused(&["run", "hi", "--model", text(toy.path())], "\\u001b[2Jgone");
}

#[test]
fn a_context_longer_than_the_models_gets_a_notice() {
    for (context, noticed) in [("4096", false), ("4097", true)] {
        let output = neap(&["run", "--device", "cpu", "--context", context, "Count from 5 to 9."]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("made for 4096 tokens"), noticed);
        assert_eq!(succeeded(output), "5 6 7 8 9\n");
    }
}
