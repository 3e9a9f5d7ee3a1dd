//! Names, and the files that they ask for.

use neap_hub::Name;

use crate::Setup;
use crate::mock::COMMIT;

const INDEX: &str = "model.safetensors.index.json";

#[test]
fn names_are_read_and_written_back() {
    for text in ["a/b", "inclusionAI/LLaDA2.1-mini", "a/b:Q4_K_M", "a/b@refs/pr/1", "a/b@v2:sub/x.gguf"] {
        assert_eq!(text.parse::<Name>().unwrap().to_string(), text);
    }
    for text in ["hf.co/a/b", "https://huggingface.co/a/b/", "a/b@main"] {
        assert_eq!(text.parse::<Name>().unwrap().to_string(), "a/b");
    }
    for text in ["", "a", "a/b/c", "/a", "../b", "a/..", "a/b:", "a/b@", "a/b@../x", "a--b/c", "a/b?x", "~/b"] {
        assert!(text.parse::<Name>().is_err(), "{text}");
    }
}

#[test]
fn only_the_listed_shards_and_the_files_that_are_read_are_fetched() {
    let needed = ["config.json", "tokenizer.json", "modeling_llada2_moe.py", "a.safetensors", "b.safetensors"];
    let others = ["README.md", "old.safetensors", "pytorch_model.bin", "x.gguf", "onnx/config.json"];
    let setup = Setup::with_names(&[needed, others].concat());
    let index = r#"{"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}"#;
    setup.mock.state().files.insert(INDEX.into(), index.into());
    let folder = setup.pull("").unwrap();
    assert_eq!(setup.mock.take_downloads(), [&[INDEX], &needed[..]].concat());
    for name in needed {
        assert_eq!(std::fs::read_to_string(folder.join(name)).unwrap(), name);
    }
}

#[test]
fn without_an_index_the_usual_file_wins_over_others() {
    let setup = Setup::with_names(&["config.json", "model.safetensors", "consolidated.safetensors"]);
    setup.pull("").unwrap();
    assert_eq!(setup.mock.take_downloads(), ["config.json", "model.safetensors"]);
}

#[test]
fn a_tag_picks_one_gguf_model() {
    let setup = Setup::with_names(&[
        "m-BF16.gguf",
        "m-F16.gguf",
        "m-Q4_K_M.gguf",
        "m-Q4_K_S.gguf",
        "m-Q6_K.gguf",
        "m-Q6_K_L.gguf",
        "m.q8_0.gguf",
        "m_q5_0.gguf",
        "m-Q2_K-imat.gguf",
        "m #2.gguf",
        "mmproj-F16.gguf",
    ]);
    for (tag, file) in [
        ("", "m-Q4_K_M.gguf"),
        (":q4_k_s", "m-Q4_K_S.gguf"),
        (":F16", "m-F16.gguf"),
        (":Q6_K", "m-Q6_K.gguf"),
        (":Q8_0", "m.q8_0.gguf"),
        (":Q5_0", "m_q5_0.gguf"),
        (":Q2_K", "m-Q2_K-imat.gguf"),
        (":m #2.gguf", "m #2.gguf"),
    ] {
        assert_eq!(setup.read(tag), file.as_bytes());
        assert_eq!(setup.mock.take_downloads(), [file]);
    }
    setup.assert_refused(":Q4_K", ":Q4_K_M, :Q4_K_S");
}

#[test]
fn an_unclear_tag_lists_the_choices_and_each_of_them_works() {
    let setup = Setup::with_names(&["mini-Q8_0.gguf", "flash-Q8_0.gguf", "mini-Q6_K.gguf"]);
    setup.assert_refused(":Q8_0", "fits several GGUF models. Use one of :flash-Q8_0, :mini-Q8_0");
    setup.assert_refused("", "Add one of :flash-Q8_0, :Q6_K, :mini-Q8_0");
    assert!(setup.mock.take_downloads().is_empty());
    assert_eq!(setup.read(":flash-Q8_0"), b"flash-Q8_0.gguf");
}

#[test]
fn every_part_of_a_split_gguf_is_fetched() {
    let parts = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"];
    let setup = Setup::with_names(&[parts[0], parts[1], "m-Q4_0.gguf", "m-Q6_K-00001-of-00003.gguf"]);
    for tag in [":Q8_0", ":m-Q8_0-00002-of-00002.gguf"] {
        assert_eq!(setup.read(tag), parts[0].as_bytes());
    }
    assert_eq!(setup.mock.take_downloads(), parts);
    setup.assert_refused(":Q6_K", "only 1 of the 3 parts");
}

#[test]
fn a_model_offered_both_whole_and_split_is_fetched_once() {
    let setup = Setup::with_names(&["m-Q8_0.gguf", "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]);
    setup.pull(":Q8_0").unwrap();
    assert_eq!(setup.mock.take_downloads(), ["m-Q8_0.gguf"]);
}

#[test]
fn a_repository_without_the_model_says_what_it_lacks() {
    Setup::with_names(&["config.json", "pytorch_model.bin"]).assert_refused("", "neither safetensors");
    Setup::with_names(&["config.json", "model.safetensors"]).assert_refused(":Q4_K_M", "leave the tag out");
    Setup::with_names(&["config.json", INDEX]).assert_refused("", "model.safetensors.index.json is invalid");
}

#[test]
fn a_revision_is_a_branch_or_a_commit() {
    let mut setup = Setup::one_gguf();
    setup.assert_refused("@v9", "no such branch");
    let path = setup.pull("@refs/pr/1").unwrap();
    setup.go_offline();
    assert_eq!(setup.pull("@refs/pr/1").unwrap(), path);
    assert_eq!(setup.pull(&format!("@{COMMIT}")).unwrap(), path);
    setup.assert_refused("", "HF_HUB_OFFLINE");
}
