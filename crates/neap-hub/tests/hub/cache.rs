//! The cache's layout, and running from it.

use std::fs::{self, File};

use neap_hub::Event;

use crate::mock::{self, COMMIT, Fault, REPOSITORY};
use crate::{GGUF, Setup, weights};

const LATER_COMMIT: &str = "ffffffffffffffffffffffffffffffffffffffff";

#[test]
fn the_layout_is_that_of_pythons_tools() {
    let setup = Setup::one_gguf();
    let path = setup.pull("").unwrap();
    assert_eq!(path, setup.in_cache("snapshots").join(COMMIT).join(GGUF));
    assert_eq!(fs::read_to_string(setup.in_cache("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read(setup.gguf_blob()).unwrap(), weights());
    #[cfg(unix)]
    assert_eq!(fs::read_link(path).unwrap().to_str().unwrap(), format!("../../blobs/{}", mock::hash(GGUF, &weights())));
}

#[test]
fn a_full_cache_needs_no_network() {
    let mut setup = Setup::with_names(&["config.json", "model.safetensors", "m-Q8_0.gguf"]);
    let paths = ["", ":Q8_0"].map(|tag| setup.pull(tag).unwrap());
    setup.mock.state().is_down = true;
    assert_eq!(["", ":Q8_0"].map(|tag| setup.pull(tag).unwrap()), paths);
    setup.assert_refused(":Q4_0", "can't get someone/model:Q4_0 from 127.0.0.1");
    let mut was_told = false;
    setup.hub.pull(&REPOSITORY.parse().unwrap(), |event| was_told = matches!(event, Event::UsingCache { .. })).unwrap();
    assert!(was_told);

    setup.go_offline();
    setup.mock.state().requests.clear();
    assert_eq!(["", ":Q8_0"].map(|tag| setup.pull(tag).unwrap()), paths);
    assert!(setup.mock.state().requests.is_empty());
}

#[test]
fn a_cache_that_lacks_a_shard_is_not_taken_as_full() {
    let index = r#"{"weight_map": {"x": "a-00001-of-00002.safetensors", "y": "a-00002-of-00002.safetensors"}}"#;
    for index in [None, Some(index)] {
        let mut setup =
            Setup::with_names(&["config.json", "a-00001-of-00002.safetensors", "a-00002-of-00002.safetensors"]);
        setup.mock.state().files.extend(index.map(|index| ("model.safetensors.index.json".into(), index.into())));
        let folder = setup.pull("").unwrap();
        setup.go_offline();
        setup.pull("").unwrap();
        fs::remove_file(folder.join("a-00002-of-00002.safetensors").canonicalize().unwrap()).unwrap();
        setup.assert_refused("", "doesn't have all of someone/model");
    }
}

#[test]
fn a_blob_that_was_cut_short_or_deleted_is_fetched_again() {
    let setup = Setup::one_gguf();
    setup.pull("").unwrap();
    fs::write(setup.gguf_blob(), "cut").unwrap();
    assert_eq!(setup.read(""), weights());
    fs::remove_file(setup.gguf_blob()).unwrap();
    assert_eq!(setup.read(""), weights());
}

#[test]
fn a_new_commit_fetches_only_what_changed_and_takes_over_once_whole() {
    let mut setup = Setup::with_names(&["m-Q4_0.gguf", "m-Q8_0.gguf"]);
    let _ = [":Q4_0", ":Q8_0", ":Q8_0"].map(|tag| setup.pull(tag).unwrap());
    assert_eq!(setup.mock.take_downloads().len(), 2);
    setup.mock.state().commit = LATER_COMMIT.into();
    setup.mock.state().files.insert("m-Q8_0.gguf".into(), "new".into());
    setup.mock.state().faults.push_back(Fault::Status(403));
    setup.pull(":Q8_0").unwrap_err();
    assert_eq!(fs::read_to_string(setup.in_cache("refs/main")).unwrap(), COMMIT);

    setup.pull(":Q8_0").unwrap();
    assert_eq!(setup.mock.take_downloads(), ["m-Q8_0.gguf"; 2]);
    setup.go_offline();
    assert_eq!((setup.read(":Q4_0"), setup.read(":Q8_0")), ("m-Q4_0.gguf".into(), "new".into()));
}

#[test]
fn a_file_that_another_process_is_fetching_is_waited_for() {
    let setup = Setup::one_gguf();
    let locks = setup.folder.path().join("hub/.locks/models--someone--model");
    fs::create_dir_all(&locks).and_then(|()| fs::create_dir_all(setup.in_cache("blobs"))).unwrap();
    let lock = File::create(locks.join(mock::hash(GGUF, &weights()) + ".lock")).unwrap();
    lock.lock().unwrap();
    let path = setup.hub.pull(&REPOSITORY.parse().unwrap(), |event| {
        if matches!(event, Event::Waiting { .. }) {
            fs::write(setup.gguf_blob(), weights()).and_then(|()| lock.unlock()).unwrap();
        }
    });
    assert_eq!(fs::read(path.unwrap()).unwrap(), weights());
    assert!(setup.mock.take_downloads().is_empty());
}
