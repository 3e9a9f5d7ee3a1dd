//! The token stays with the hub, and the server can't choose where files go.

use serde_json::Value;

use crate::mock::{Fault, Mock};
use crate::{GGUF, Setup, weights};

const TOKEN: &str = "hf_made_up";

fn with_token(mut setup: Setup) -> Setup {
    setup.hub = setup.hub.token(TOKEN);
    setup
}

/// For each request so far, whether it carried a token.
fn tokens_seen(mock: &Mock) -> Vec<bool> {
    mock.state().requests.iter().map(|request| request.headers.contains_key("authorization")).collect()
}

#[test]
fn a_private_repository_needs_the_token() {
    let setup = Setup::one_gguf();
    setup.mock.state().token = Some(TOKEN);
    setup.assert_refused("", "set HF_TOKEN");
    // A redirect within the hub keeps it.
    setup.mock.state().faults.push_back(Fault::Redirect(String::new()));
    let setup = with_token(setup);
    assert_eq!(setup.read(""), weights());
    assert!(!format!("{:?}", setup.hub).contains(TOKEN));
}

#[test]
fn the_token_does_not_follow_a_redirect_to_another_host() {
    for host in ["127.0.0.1", "localhost"] {
        let (setup, storage) = (with_token(Setup::one_gguf()), Mock::new([(GGUF, weights())]));
        setup.mock.state().faults.extend(vec![Fault::Redirect(storage.url.replace("127.0.0.1", host)); 2]);
        storage.state().faults.push_back(Fault::DropAfter(500));
        assert_eq!(setup.read(""), weights());
        assert_eq!((tokens_seen(&setup.mock), tokens_seen(&storage)), (vec![true; 4], vec![false; 2]));
        assert_eq!(storage.take_downloads()[1], format!("{GGUF} bytes=500-"));
    }
}

#[test]
fn another_host_cannot_send_the_token_back_to_the_hub() {
    let (setup, storage) = (with_token(Setup::one_gguf()), Mock::new([(GGUF, weights())]));
    setup.mock.state().faults.push_back(Fault::Redirect(storage.url.clone()));
    storage.state().faults.push_back(Fault::Redirect(setup.mock.url.clone()));
    setup.pull("").unwrap();
    assert_eq!(tokens_seen(&setup.mock), [true, true, true, false]);
}

#[test]
fn the_token_does_not_follow_a_listing_to_another_host() {
    let names = ["a", "b", "c", "d", GGUF];
    let (setup, other) = (with_token(Setup::with_names(&names)), Setup::with_names(&names).mock);
    setup.mock.state().pages_at = other.url.clone();
    setup.pull("").unwrap();
    assert_eq!(tokens_seen(&other), [false]);
}

#[test]
fn endless_redirects_end() {
    let setup = Setup::one_gguf();
    setup.mock.state().faults.extend(vec![Fault::Redirect(String::new()); 50]);
    setup.assert_refused("", "redirects more than");
}

#[track_caller]
fn assert_refused_untouched(setup: &Setup, cause: &str) {
    setup.assert_refused("", cause);
    assert_eq!(std::fs::read_dir(setup.folder.path()).unwrap().count(), 0);
}

#[test]
fn a_file_name_never_escapes_the_cache() {
    for name in ["../../../../x.gguf", "a/../../x.gguf", "a\\..\\..\\x.gguf", "C:x.gguf", ".. /x.gguf", "a//x.gguf"] {
        assert_refused_untouched(&Setup::with_names(&[name]), "outside the cache");
    }
    let setup = Setup::with_names(&[]);
    setup.mock.state().files.insert(setup.folder.path().join("x.gguf").to_str().unwrap().into(), weights());
    assert_refused_untouched(&setup, "outside the cache");
}

#[test]
fn nor_does_a_shard_in_the_index_or_a_twin_of_a_cached_file() {
    let outside = "../../../../x.safetensors";
    let setup = Setup::with_names(&["config.json", outside]);
    let index = format!(r#"{{"weight_map": {{"x": "{outside}"}}}}"#);
    setup.mock.state().files.insert("model.safetensors.index.json".into(), index.into());
    setup.assert_refused("", "outside the cache");

    setup.mock.state().files.extend([(GGUF.into(), weights()), (outside.into(), weights())]);
    setup.pull(":Q4_K_M").unwrap();
    assert_eq!(std::fs::read_dir(setup.folder.path()).unwrap().count(), 1);
}

#[test]
fn nor_does_a_commit_or_a_checksum() {
    let setup = Setup::one_gguf();
    setup.mock.state().edit_entry = Some(|entry: &mut Value| entry["lfs"]["oid"] = "../../../x".into());
    assert_refused_untouched(&setup, "checksum is malformed");
    setup.mock.state().commit = "../../../x".into();
    assert_refused_untouched(&setup, "is not a commit");
}
